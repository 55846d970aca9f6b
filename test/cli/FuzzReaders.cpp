// Hands each input to every reader of files. They may refuse it, and must not misbehave.
#include "runtime/export/OnnxFields.h"
#include "runtime/export/Prune.h"
#include "test/runtime/LinearProgram.h"
#include "train/data/Columns.h"
#include "train/data/OrtCheckpoint.h"
#include "train/data/TensorFile.h"
#include "train/data/pictures/Decode.h"
#include "train/data/pictures/Resample.h"

#include <gradc/gradc.hpp>

namespace {

using namespace gradc;

/// Any exception but a refusal is a fault.
void mayRefuse(const auto &read) {
  try {
    read();
  } catch (const rt::Failure &failure) {
    if (failure.status == GRADC_INTERNAL_ERROR)
      throw;
  }
}

void readArrays(const data::Blob &blob) {
  for (const auto &item : data::readTensorFile(blob)) {
    const data::Array array = item.second();
    for (const gradc_type type : {GRADC_FLOAT16, GRADC_INT64, GRADC_BOOL})
      mayRefuse([&] { array.toBuffer(type); });
    data::adaptShape(array.shape, {.axes = {{"batch", 1, 4}, {"", 1, 1}, {"", 3, 3}}});
  }
}

void readTable(const data::Blob &blob) {
  data::TableLayout layout{.labelColumns = {"kind"}};
  const data::TableRequest request{.inputs = {{.name = "x"},
                                              {.name = "labels",
                                               .type = GRADC_INT64,
                                               .lossOnly = true,
                                               .takesClassNames = true}},
                                   .labelInput = "labels",
                                   .isTrainingData = blob.bytes.size() % 4 != 0};
  std::vector<std::string> notes;
  data::readColumns(data::Table(blob, layout.labelColumns), request, layout, notes);
}

void readPicture(const data::Blob &blob) {
  data::decodePicture(blob, [&](const data::Raster &header) {
    if (header.height * header.width > 100'000)
      blob.refuse("would take too long");
    return 1;
  });
  const size_t choice = blob.bytes.size();
  const data::Preprocessing how{.height = 4,
                                .width = 5,
                                .shorterSide = 3,
                                .filter = static_cast<data::Filter>(choice % 4),
                                .mean = {0},
                                .deviation = {1}};
  std::vector<float> values(20);
  data::renderPicture(blob, how, {{true, choice % 3 == 0}, choice}, false, values);
}

struct Target {
  Target() {
    trainer.setFlat(GRADC_FLAT_ALL, std::vector<float>(10, 1));
    trainer.setFlat(GRADC_FLAT_GRADIENTS, std::vector<float>(8, 1));
    trainer.optimizerStep();
    trainer.setProperty("count", int64_t{1});
    trainer.setProperty("best", 0.5);
    checkpoint = trainer.saveToMemory();
    weights = trainer.flat(GRADC_FLAT_ALL);
  }

  /// A checkpoint that is refused must change nothing.
  void load(rt::Bytes bytes) {
    const gradc_status status =
        gradc_load_from_memory(trainer.handle(), bytes.data(), bytes.size(), 0);
    if (status == GRADC_OK)
      *this = {};
    else if (status != GRADC_INVALID_FILE || trainer.flat(GRADC_FLAT_ALL) != weights)
      std::abort();
  }

  static inline const gradc_program program = test::linearProgram();
  Trainer trainer{&program, {.threads = 1}};
  std::vector<float> weights;
  std::vector<std::byte> checkpoint;
};

/// Takes the input as a list of edits to a sound checkpoint, since random bytes are never close to
/// one. Without its checksum, the edits reach the code behind that.
std::vector<std::byte> edited(std::vector<std::byte> checkpoint, rt::Bytes edits) {
  checkpoint[rt::asText(checkpoint).find("checksum")] = std::byte{'_'};
  for (size_t at = 0; at + 3 <= edits.size(); at += 3)
    checkpoint[rt::load<uint16_t>(&edits[at]) % checkpoint.size()] = edits[at + 2];
  return checkpoint;
}

} // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size) {
  static Target target;
  const data::Blob blob{"the input", std::as_bytes(std::span(input, size))};
  mayRefuse([&] { readArrays(blob); });
  mayRefuse([&] { readPicture(blob); });
  if (data::isTable(blob))
    mayRefuse([&] { readTable(blob); });
  if (data::OrtCheckpoint::matches(blob))
    mayRefuse([&] { data::OrtCheckpoint(blob, ""); });
  mayRefuse([&] {
    const rt::Source source(input, size, blob.label);
    for (const rt::Bytes graph : rt::Message(source, blob.bytes).all(rt::field::ModelGraph))
      rt::pruneGraph({source, graph}, std::array{"hidden"});
  });
  target.load(blob.bytes);
  if (size <= 12)
    target.load(edited(target.checkpoint, blob.bytes));
  return 0;
}
