#include "runtime/platform/Pages.h"
#include "runtime/platform/Process.h"
#include "runtime/platform/UserFiles.h"
#include "runtime/platform/Watch.h"

#include <gtest/gtest.h>

#include <fstream>
#include <set>

namespace gradc::rt {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

class FilesTest : public testing::Test {
protected:
  FilesTest() { fs::create_directory(folder); }
  ~FilesTest() override { fs::remove_all(folder); }

  std::string at(std::string_view name) const { return textOf(folder / pathOf(name)); }

  Names names() const {
    Names found;
    for (const fs::directory_entry &entry : fs::directory_iterator(folder))
      found.insert(textOf(entry.path().filename()));
    return found;
  }

  static void write(const std::string &path, std::string_view text) {
    AtomicFile file(path);
    file.append(text);
    file.commit();
  }

  static std::string read(const std::string &path) {
    return std::string(asText(Source(path).bytes()));
  }

  static std::string failureOf(const std::function<void()> &call) {
    try {
      call();
    } catch (const Failure &failure) {
      return failure.what();
    }
    return "no failure";
  }

  const fs::path folder = fs::absolute(pathOf(concat("Größe 模型 ", processId())));
};

TEST_F(FilesTest, AFileAppearsUnderItsOwnNameOnlyOnCommit) {
  const std::string path = at("вес 😀.bin");
  write(path, "old");
  {
    AtomicFile abandoned(path);
    abandoned.append("half");
  }
  AtomicFile file(path);
  file.append("new text");
  file.writeAt(0, asBytes(std::string_view("N")));
  EXPECT_EQ(read(path), "old");
  file.commit();
  EXPECT_EQ(read(path), "New text");
  EXPECT_EQ(names(), Names{"вес 😀.bin"});
  EXPECT_EQ(fs::file_size(folder / u8"вес 😀.bin"), 8U);
}

TEST_F(FilesTest, TwoFilesOfOneFolderAreWrittenTogether) {
  AtomicFile first(at("a"));
  AtomicFile second(at("b"));
  first.append("1");
  second.append("2");
  first.commit();
  second.commit();
  EXPECT_EQ(read(at("a")) + read(at("b")), "12");
  EXPECT_EQ(names(), (Names{"a", "b"}));
}

#ifndef __linux__ // There a file has no name until it is whole.
TEST_F(FilesTest, WhatAKillLeftIsRemoved) {
  const fs::path left = folder / concat(AtomicFile::temporaryStem, 0);
  std::ofstream(left) << "half";
  fs::last_write_time(left, fs::last_write_time(left) - std::chrono::hours(2));
  write(at("a"), "whole");
  EXPECT_EQ(names(), Names{"a"});
}
#endif

TEST_F(FilesTest, WhatIsNoFileIsRefusedByName) {
  const std::string path = textOf(folder);
  EXPECT_EQ(failureOf([&] { read(path); }), "cannot read '" + path + "': it is not a regular file");
  EXPECT_EQ(failureOf([&] { write(path, ""); }),
            "cannot write '" + path + "': it is not a regular file");
  const std::string lost = at("no/file");
  EXPECT_TRUE(failureOf([&] { read(lost); }).starts_with("cannot open '" + lost + "': "));
  EXPECT_TRUE(failureOf([&] { write(lost, ""); }).starts_with("cannot write '" + lost + "': "));
  write(at("empty"), "");
  EXPECT_EQ(read(at("empty")), "");
}

TEST_F(FilesTest, ReplacingAMappedFileLeavesOneOfTheTwoWhole) {
  write(at("weights"), "old");
  const Source mapped(at("weights"));
  const std::string failure = failureOf([&] { write(at("weights"), "new"); });
#ifdef _WIN32 // Only some of its file systems can.
  if (failure != "no failure") {
    EXPECT_NE(failure.find("is read-only or in use"), std::string::npos) << failure;
  }
#else
  EXPECT_EQ(failure, "no failure");
#endif
  EXPECT_EQ(read(at("weights")), failure == "no failure" ? "new" : "old");
  EXPECT_EQ(asText(mapped.bytes()), "old");
  EXPECT_EQ(names(), Names{"weights"});
}

TEST_F(FilesTest, AMappedFileOutlastsItsPagesAndTellsOfAChange) {
  const std::string text(3 * hugePageBytes / 2, 'x');
  write(at("data"), text);
  const Watch watch(std::make_shared<Source>(at("data")));
  const Bytes bytes = watch.source->bytes();
  foreseePages(bytes);
  fetchPages(bytes.subspan(5000, 9000));
  releasePages(bytes.subspan(5000, 9000));
  watch.source->release(bytes.last(10));
  EXPECT_TRUE(asText(bytes) == text);
  EXPECT_FALSE(watch.hasChanged());
  std::ofstream(pathOf(at("data")), std::ios::app) << "more";
  EXPECT_TRUE(watch.hasChanged());
}

TEST_F(FilesTest, AScratchFileOpensAgainAndLeavesNothing) {
  auto scratch = makeScratch(folder, [](const std::string &path) {
    write(path, "filled");
    return true;
  });
  ASSERT_NE(scratch, nullptr);
  ASSERT_TRUE(scratch->file.write(6, asBytes(std::string_view(" up"))));
  EXPECT_EQ(read(scratch->path), "filled up");
  std::array<std::byte, 4> part{};
  EXPECT_TRUE(scratch->file.read(5, part));
  EXPECT_EQ(asText(part), "d up");
  EXPECT_FALSE(scratch->file.read(6, part));
  scratch = makeScratch(folder, [](const std::string &) { return false; });
  EXPECT_EQ(scratch, nullptr);
  EXPECT_EQ(names(), Names{});
}

#ifndef __EMSCRIPTEN__ // A module has its files to itself.
TEST_F(FilesTest, ANameIsLockedUntilItsHolderEnds) {
  auto lock = lockName(folder / "run");
  ASSERT_TRUE(lock);
  write(at("run"), "replaced");
  EXPECT_FALSE(lockName(folder / "run"));
  EXPECT_TRUE(lockName(folder / "other"));
  lock.reset();
  EXPECT_TRUE(lockName(folder / "run"));
}
#endif

#ifdef _WIN32
TEST_F(FilesTest, APathInACodePageIsRefused) {
  EXPECT_NE(failureOf([] { read("caf\xe9.bin"); }).find("is not UTF-8"), std::string::npos);
}
#endif

TEST(PagesTest, AreZeroAlsoWhereTheyWereUsedBefore) {
  for (const size_t size : {size_t{1}, size_t{70000}, size_t{70000}, hugePageBytes + 1}) {
    const std::span pages = mapPages(size, size);
    ASSERT_GE(pages.size(), size);
    EXPECT_EQ(reinterpret_cast<uintptr_t>(pages.data()) % 64, 0U);
    EXPECT_EQ(std::ranges::count(pages, std::byte{0}), std::ssize(pages));
    std::ranges::fill(pages, std::byte{1});
    unmapPages(pages);
  }
  EXPECT_TRUE(mapPages(addressableBytes, addressableBytes).empty());
}

} // namespace
} // namespace gradc::rt
