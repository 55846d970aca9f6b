#include "support/CheckpointFormat.h"

#include "runtime/platform/Digits.h"
#include "support/Validation.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace gradc::rt {
namespace {

constexpr std::string_view formatName = "gradc-checkpoint";
constexpr auto scheduleNames = std::to_array<std::string_view>({"constant", "linear", "cosine"});
constexpr std::string_view lrScalePrefix = "lr_scale/";
constexpr std::string_view basePrefix = "base/";
/// In the order of Property's alternatives.
constexpr auto propertyPrefixes =
    std::to_array<std::string_view>({"property/int/", "property/float/", "property/string/"});

/// Calls `visit(key, field)` for every number of the record.
void forEachNumber(auto &record, const auto &visit) {
  visit("learning_rate", record.settings.learning_rate);
  visit("weight_decay", record.settings.weight_decay);
  visit("beta1", record.settings.beta1);
  visit("beta2", record.settings.beta2);
  visit("epsilon", record.settings.epsilon);
  visit("bias_correction", record.settings.bias_correction);
  visit("momentum", record.settings.momentum);
  visit("nesterov", record.settings.nesterov);
  visit("clip_norm", record.settings.clip_norm);
  visit("warmup_steps", record.settings.warmup_steps);
  visit("total_steps", record.settings.total_steps);
  visit("seed", record.settings.seed);
  visit("skip_non_finite", record.settings.skip_non_finite);
  visit("average_batches", record.settings.average_batches);
  visit("step", record.progress.step);
  visit("skipped", record.progress.skipped);
  visit("passes", record.progress.passes);
  visit("epoch", record.progress.epoch);
  visit("sample", record.progress.sample);
}

class Decoder {
public:
  Decoder(const Metadata &metadata, const Source &source) : metadata(metadata), source(source) {}

  const std::string &text(std::string_view key) const {
    const auto found = metadata.find(key);
    if (found == metadata.end())
      refuse(key);
    return found->second;
  }

  template <typename T>
  T number(std::string_view key) const {
    return number<T>(key, text(key));
  }

  template <typename T>
  T number(std::string_view key, std::string_view digits) const {
    const std::optional<T> value = parseNumber<T>(digits);
    if (!value)
      refuse(key);
    return *value;
  }

  OptimizerRecord optimizer() const {
    OptimizerRecord record{text("optimizer")};
    forEachNumber(record,
                  [&]<typename T>(std::string_view key, T &field) { field = number<T>(key); });
    const auto schedule = std::ranges::find(scheduleNames, text("schedule"));
    if (schedule == scheduleNames.end())
      refuse("schedule");
    record.settings.schedule = static_cast<gradc_schedule>(schedule - scheduleNames.begin());
    for (const auto &[key, value] : metadata) {
      if (!key.starts_with(lrScalePrefix))
        continue;
      const auto factor = number<double>(key);
      if (!std::isfinite(factor) || factor < 0)
        refuse(key);
      record.lrScales[key.substr(lrScalePrefix.size())] = factor;
    }
    try {
      validate(record.settings);
      validate(record.progress);
    } catch (const Failure &failure) {
      fail(GRADC_INVALID_FILE, source.name(), " is damaged: ", failure.what());
    }
    return record;
  }

  Properties properties() const {
    Properties found;
    for (const auto &[key, value] : metadata) {
      if (const std::string_view prefix = propertyPrefixes[0]; key.starts_with(prefix))
        found[key.substr(prefix.size())] = number<int64_t>(key);
      if (const std::string_view prefix = propertyPrefixes[1]; key.starts_with(prefix))
        found[key.substr(prefix.size())] = number<double>(key);
      if (const std::string_view prefix = propertyPrefixes[2]; key.starts_with(prefix))
        found[key.substr(prefix.size())] = value;
    }
    return found;
  }

  std::map<std::string, BaseTensor> base() const {
    std::map<std::string, BaseTensor> found;
    for (const auto &[key, value] : metadata) {
      if (!key.starts_with(basePrefix))
        continue;
      const size_t space = value.find(' ');
      const auto type = std::ranges::find(allTypes(), value.substr(0, space), &TypeSpelling::name);
      if (type == allTypes().end())
        refuse(key);
      found[key.substr(basePrefix.size())] = {type->type,
                                              number<uint64_t>(key, value.substr(space + 1))};
    }
    return found;
  }

private:
  [[noreturn]] void refuse(std::string_view key) const {
    fail(GRADC_INVALID_FILE, source.name(), " is damaged: its metadata has no valid '", key, "'");
  }

  const Metadata &metadata;
  const Source &source;
};

} // namespace

Metadata encodeMetadata(const CheckpointInfo &info) {
  Metadata metadata{{"format", std::string(formatName)},
                    {"version", concat(info.version)},
                    {"parameters", info.trainableOnly ? "trainable" : "all"}};
  if (const auto &record = info.optimizer) {
    metadata["optimizer"] = record->name;
    metadata["schedule"] = scheduleNames[record->settings.schedule];
    forEachNumber(*record, [&](const char *key, auto field) { metadata[key] = concat(field); });
    for (const auto &[name, factor] : record->lrScales)
      metadata[concat(lrScalePrefix, name)] = concat(factor);
  }
  for (const auto &[name, tensor] : info.base)
    metadata[concat(basePrefix, name)] = concat(tensor.type, " ", tensor.digest);
  for (const auto &[name, property] : info.properties)
    metadata[concat(propertyPrefixes[property.index()], name)] =
        std::visit([](const auto &value) { return concat(value); }, property);
  return metadata;
}

std::optional<CheckpointInfo> decodeMetadata(const Metadata &metadata, const Source &source) {
  if (const auto format = metadata.find("format");
      format == metadata.end() || format->second != formatName)
    return std::nullopt;
  const Decoder decoder(metadata, source);
  const int version = decoder.number<int>("version");
  if (version < 1 || version > checkpointVersion)
    fail(GRADC_INVALID_FILE, source.name(), " is a checkpoint of version ", version,
         ", and this runtime reads versions 1 to ", checkpointVersion);
  CheckpointInfo info{.version = version,
                      .trainableOnly = decoder.text("parameters") == "trainable",
                      .properties = decoder.properties(),
                      .base = decoder.base()};
  if (metadata.contains("optimizer"))
    info.optimizer = decoder.optimizer();
  return info;
}

std::string momentName(std::string_view parameter, size_t which) {
  return concat("optimizer/", which == 0 ? "m/" : "v/", parameter);
}

Checksum::Checksum(const Metadata &metadata) {
  for (const auto &[key, value] : metadata)
    if (key != checksumKey)
      sum += Hash().add(key).add(value).value();
}

Hash Checksum::begin(const TensorHeader &tensor) {
  return Hash().add(tensor.name).add(typeName(tensor.type)).add(concat(tensor.shape));
}

std::string Checksum::text() const {
  std::string digits;
  for (int shift = 60; shift >= 0; shift -= 4)
    digits += "0123456789abcdef"[(sum >> shift) & 15];
  return digits;
}

void verifyChecksum(const Safetensors &file, const Source &source) {
  // A plain weight file may use the key for something of its own. Damage may have hit "format".
  const auto stated = file.metadata.find(checksumKey);
  if (stated == file.metadata.end() || std::ranges::none_of(file.metadata, [](const auto &item) {
        return item.second == formatName || item.first == "parameters";
      }))
    return;
  Checksum checksum(file.metadata);
  for (const FileTensor &tensor : file.tensors) {
    Hash hash = Checksum::begin(tensor);
    source.stream(tensor.data, [&](Bytes piece) { hash.add(piece); });
    checksum.add(hash);
  }
  if (checksum.text() != stated->second)
    fail(GRADC_INVALID_FILE, source.name(),
         " is damaged: it does not match its checksum. If it was edited on purpose, remove "
         "'checksum' from its metadata");
}

} // namespace gradc::rt
