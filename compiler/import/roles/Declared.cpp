#include "compiler/import/roles/Declared.h"

#include "compiler/import/read/Proto.h"
#include "compiler/import/roles/Roles.h"

#include <nlohmann/json.hpp>

using namespace mlir;
using Json = nlohmann::json;

namespace gradc::importer {
namespace {

constexpr int version = 1;

TensorRole roleOf(const std::string &name, const Json &entry) {
  auto text = entry.at("role").get<std::string>();
  TensorRole role{.evidence = "the file declares it " + (text == "frozen" ? text : "a " + text),
                  .author = entry.value("author", name),
                  .isPiece = entry.value("piece", false),
                  .aliases = entry.value("aliases", std::vector<std::string>()),
                  .isFrozen = text == "frozen",
                  .isHeld = entry.value("held", false)};
  for (Role kind : {Role::Parameter, Role::Buffer, Role::Constant})
    if (roleName(kind) == (role.isFrozen ? "parameter" : text))
      role.kind = kind;
  if (role.kind == Role::Undecided)
    throw Error("the metadata " + quote(rolesKey) + " gives " + quote(name) + " the role " +
                quote(text) + ", and not parameter, frozen, buffer or constant");
  for (Layout layout : {Layout::Same, Layout::Transposed, Layout::Rearranged, Layout::Computed})
    if (layoutName(layout) == entry.value("layout", "same"))
      role.layout = layout;
  if (role.kind == Role::Constant)
    role.author.clear();
  return role;
}

std::map<std::string, TensorRole, std::less<>> parseRoles(StringRef text) {
  std::map<std::string, TensorRole, std::less<>> roles;
  try {
    constexpr int maxDepth = 8;
    const Json table = Json::parse(text.begin(), text.end(),
                                   [](int depth, auto, auto &) { return depth < maxDepth; });
    if (table.at("version") != version)
      throw Error(llvm::formatv("the metadata '{0}' is not of version {1}; use a newer gradc",
                                rolesKey, version));
    for (const auto &[name, entry] : table.at("tensors").items())
      roles[name] = roleOf(name, entry);
  } catch (const Json::exception &) {
    throw Error("the metadata " + quote(rolesKey) +
                " is damaged; export the model again, or remove that key");
  }
  return roles;
}

} // namespace

void readRoles(Model &model) {
  auto roles = parseRoles(model.declaredRoles);
  std::set<StringRef> held;
  for (ValueRecord &value : model.values) {
    auto found = roles.find(value.name);
    if (found == roles.end() || value.kind != ValueRecord::Kind::Initializer)
      continue;
    held.insert(found->first);
    if (isFloat(value.data.type))
      value.role = found->second;
  }
  // Another tool has optimized the file since.
  for (const auto &[name, role] : roles)
    if (role.kind == Role::Parameter && !role.isFrozen && !held.contains(name))
      model.doubts.lostParameters.push_back(name);
}

std::string writeRoles(const std::map<std::string, const TensorRole *> &roles) {
  Json tensors = Json::object();
  for (const auto &[name, role] : roles) {
    Json &entry =
        tensors[name] = {{"role", role->isFrozen ? "frozen" : roleName(role->kind).str()}};
    if (role->kind != Role::Constant && role->author != name)
      entry["author"] = role->author;
    if (role->kind != Role::Constant && role->layout != Layout::Same)
      entry["layout"] = layoutName(role->layout).str();
    if (role->isPiece)
      entry["piece"] = true;
    if (!role->aliases.empty())
      entry["aliases"] = role->aliases;
    if (role->isHeld)
      entry["held"] = true;
  }
  return Json{{"version", version}, {"tensors", std::move(tensors)}}.dump(
      -1, ' ', false, Json::error_handler_t::replace);
}

void forgetRolesOfAbsent(onnx::ModelProto &model) {
  for (onnx::StringStringEntryProto &entry : *model.mutable_metadata_props()) {
    if (entry.key() != rolesKey)
      continue;
    const auto roles = parseRoles(entry.value());
    std::map<std::string, const TensorRole *> present;
    for (const onnx::TensorProto &tensor : model.graph().initializer())
      if (auto found = roles.find(tensor.name()); found != roles.end())
        present[found->first] = &found->second;
    entry.set_value(writeRoles(present));
  }
}

} // namespace gradc::importer
