#include "train/data/pictures/Pictures.h"

#include "runtime/platform/Paths.h"
#include "runtime/platform/Process.h"
#include "support/Hash.h"
#include "train/data/pictures/Decode.h"
#include "train/data/pictures/Resample.h"

#include <atomic>
#include <fstream>
#include <mutex>
#include <nlohmann/json.hpp>

namespace gradc::data {
namespace {

using namespace rt;
namespace fs = std::filesystem;

constexpr auto onThreadIfAny = rt::hasThreads ? std::launch::async : std::launch::deferred;
/// Each holds one picture, so they bound the memory too.
constexpr size_t mostThreads = 8;
constexpr size_t mostFileBytes = size_t{1} << 30;

/// Returns what the calls threw, by their number.
std::map<size_t, std::exception_ptr> inParallel(size_t count, const auto &work) {
  std::atomic<size_t> next = 0;
  std::mutex mutex;
  std::map<size_t, std::exception_ptr> failures;
  const auto takeTurns = [&] {
    for (size_t own = next++; own < count; own = next++) {
      try {
        work(own);
      } catch (...) {
        const std::scoped_lock lock(mutex);
        failures[own] = std::current_exception();
      }
    }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 <
         std::min({count, mostThreads, static_cast<size_t>(gradc_default_threads())}))
    others.push_back(std::async(onThreadIfAny, takeTurns));
  takeTurns();
  others.clear();
  return failures;
}

/// A copy, since a mapped file would fault on these threads if it were cut short.
Blob readFile(const fs::path &path) {
  Blob file{.label = concat("'", rt::textOf(path), "'")};
  std::error_code error;
  const uint64_t size = fs::file_size(path, error);
  if (!error && size > mostFileBytes)
    file.refuse("is larger than 1 GiB, the most for a picture: shrink it, or remove it");
  const auto bytes = std::make_shared<std::string>(error ? 0 : size, '\0');
  if (error || !std::ifstream(path, std::ios::binary).read(bytes->data(), std::ssize(*bytes)))
    fail(GRADC_IO_ERROR, "cannot read ", file.label, error ? ": " + error.message() : "");
  return {file.label, asBytes(*bytes), bytes};
}

} // namespace

Pictures::Pictures(std::string root, std::vector<std::string> files, Preprocessing how,
                   bool channelsLast)
    : folder(std::move(root)), names(std::move(files)), how(std::move(how)),
      channelsLast(channelsLast) {
  Hash hash;
  std::error_code namedLater;
  for (const std::string &name : names)
    hash.add(name).add(concat(fs::file_size(rt::pathOf(folder) / rt::pathOf(name), namedLater)));
  fingerprint = concat(hash.value(), nlohmann::json(this->how).dump());
}

std::vector<int64_t> Pictures::shapeOf(size_t count) const {
  std::vector<int64_t> shape{static_cast<int64_t>(count), how.height, how.width};
  shape.insert(channelsLast ? shape.end() : shape.begin() + 1, std::ssize(how.mean));
  return shape;
}

void Pictures::requireIntact() const {
  constexpr size_t mostNamed = 10;
  const auto failures = inParallel(names.size(), [&](size_t index) {
    decodePicture(readFile(rt::pathOf(folder) / rt::pathOf(names[index])),
                  [](const Raster &) { return 64; });
  });
  std::string message;
  for (size_t named = 0; const auto &[index, failure] : failures) {
    try {
      std::rethrow_exception(failure);
    } catch (const Failure &own) {
      if (++named <= mostNamed)
        message += concat(named == 1 ? "" : "\n", own.what());
    }
  }
  if (!failures.empty())
    fail(GRADC_INVALID_FILE, message,
         failures.size() > mostNamed
             ? concat("\nand ", failures.size() - mostNamed, " more pictures")
             : "");
}

Array Pictures::decode(std::span<const int64_t> indices, std::optional<Variation> variation) const {
  const size_t each = elementCount(shapeOf(1));
  const auto values = std::make_shared<std::vector<float>>(indices.size() * each);
  const auto failures = inParallel(indices.size(), [&](size_t place) {
    RandomChanges changes;
    if (variation)
      changes = {
          augmentation,
          Hash().add(concat(variation->seed, " ", variation->epoch, " ", indices[place])).value()};
    renderPicture(readFile(rt::pathOf(folder) / rt::pathOf(names[indices[place]])), how, changes,
                  channelsLast, std::span(*values).subspan(place * each, each));
  });
  if (!failures.empty())
    std::rethrow_exception(failures.begin()->second);
  return {.label = concat("a batch of the pictures in '", folder, "'"),
          .shape = shapeOf(indices.size()),
          .data = std::as_bytes(std::span(*values)),
          .owner = values};
}

void Pictures::prepare(std::span<const int64_t> indices, std::optional<Variation> variation) {
  pending = {};
  expected = {{indices.begin(), indices.end()}, variation};
  pending = std::async(onThreadIfAny, [this] { return decode(expected.first, expected.second); });
}

Array Pictures::batch(std::span<const int64_t> indices, std::optional<Variation> variation) {
  if (pending.valid() && std::ranges::equal(expected.first, indices) &&
      expected.second == variation)
    return pending.get();
  return decode(indices, variation);
}

} // namespace gradc::data
