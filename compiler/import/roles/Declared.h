// The roles that gradc's own exports state in a model's metadata. docs/formats.md has the format.
#pragma once

#include "compiler/import/read/Model.h"

namespace gradc::importer {

constexpr llvm::StringLiteral rolesKey = "gradc.roles";

/// Gives the tensors that `model.declaredRoles` lists their roles.
void readRoles(Model &model);
std::string writeRoles(const std::map<std::string, const TensorRole *> &roles);

/// Takes the tensors that an export no longer has off its list.
void forgetRolesOfAbsent(onnx::ModelProto &model);

} // namespace gradc::importer
