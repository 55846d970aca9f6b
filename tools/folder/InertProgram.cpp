#include "tools/folder/InertProgram.h"

#include "support/Optimizers.h"

#include <algorithm>
#include <nlohmann/json.hpp>

namespace gradc::tools {
namespace {

int64_t optimizerNamed(const std::string &name) {
  if (const auto *found = std::ranges::find(rt::optimizerNames, name);
      found != rt::optimizerNames.end())
    return found - rt::optimizerNames.begin();
  refuse("the manifest has the unknown optimizer '", name, "': compile the model again");
}

} // namespace

InertProgram::InertProgram(const CompiledFolder &folder)
    : name(folder.manifest().at("name")), weights(folder.file(".safetensors")) {
  for (const Json &item : folder.manifest().at("parameters")) {
    Parameter &parameter = parameters.emplace_back(Parameter{item.at("name"), item.at("shape")});
    const auto type = std::ranges::find(rt::allTypes(), item.at("type").get<std::string>(),
                                        &rt::TypeSpelling::name);
    if (type == rt::allTypes().end())
      refuse("parameter '", parameter.name, "' has the unknown type ", dump(item.at("type")));
    parameter.tensor = {.size = sizeof(gradc_abi_tensor),
                        .name = parameter.name.c_str(),
                        .type_code = rt::typeCode(type->type),
                        .type_bits = static_cast<int64_t>(8 * rt::elementBytes(type->type)),
                        .flags = item.at("trainable").get<bool>() ? GRADC_ABI_HAS_GRADIENT
                                                                  : GRADC_ABI_MAPPED,
                        .rank = std::ssize(parameter.shape),
                        .max_shape = parameter.shape.data()};
    table.push_back(&parameter.tensor);
  }
  program = {.size = sizeof(gradc_program),
             .abi_version = GRADC_ABI_VERSION,
             .name = name.c_str(),
             .optimizer = optimizerNamed(folder.manifest().at("optimizer")),
             .parameter_count = std::ssize(table),
             .parameters = table.data()};
}

} // namespace gradc::tools
