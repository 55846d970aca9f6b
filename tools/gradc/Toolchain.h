// `gradc` links no LLVM, which keeps it out of the memory and start-up time of training. When a
// command needs the compiler, it becomes `gradc-compiler`: the same program with that linked in.
#pragma once

#include <fstream>
#include <string>
#include <vector>

namespace gradc::cli {

/// The words that this process was started with, as exec takes them.
struct OwnCommandLine {
  OwnCommandLine() {
    std::ifstream commandLine("/proc/self/cmdline");
    for (std::string word; std::getline(commandLine, word, '\0');)
      words.push_back(word);
    for (std::string &word : words)
      pointers.push_back(word.data());
    pointers.push_back(nullptr);
  }

  std::vector<std::string> words;
  std::vector<char *> pointers;
};

/// Returns only in gradc-compiler. Call it before anything that must not happen twice.
void requireCompiler();

} // namespace gradc::cli
