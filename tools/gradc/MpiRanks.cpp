#include "tools/gradc/MpiRanks.h"

#include "support/MpiWorld.h"
#include "tools/gradc/Console.h"

#include <algorithm>
#include <dlfcn.h>
#include <thread>
#include <utility>

namespace gradc::cli {
namespace {

template <typename Function>
Function *lookUp(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (function == nullptr)
    refuse("gradc's library for MPI lacks ", name, ": install it again");
  return reinterpret_cast<Function *>(function);
}

/// Whether this process is one of several. It does not start MPI.
bool wasLaunched() {
  // Open MPI sets the first, and MPICH and its kin the second.
  for (const char *variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})
    if (const char *size = std::getenv(variable))
      return parseInteger(size) != 1;
  return std::getenv("PMIX_RANK") != nullptr;
}

} // namespace

MpiRanks::MpiRanks() {
  if (!wasLaunched())
    return;
  // MPI's own plugins need its symbols to be global. It is never unloaded.
  library = dlopen("libgradc_mpi.so." GRADC_SOVERSION, RTLD_NOW | RTLD_GLOBAL);
  if (library == nullptr)
    refuse("training under mpirun needs gradc's library for MPI: install gradc-mpi, or build gradc "
           "where MPI is installed (",
           dlerror(), ")");
  group = lookUp<decltype(gradc_mpi_start)>(library, "gradc_mpi_start")(&neighbours, &localRank);
  // Each process would otherwise train alone, and all would write the same files.
  if (group.size == 1 && std::getenv("PMIX_RANK") == nullptr)
    refuse("this mpirun is not of the MPI that gradc was built with");
  setSilent(!isFirst());
}

MpiRanks::~MpiRanks() { speakUp(); }

void MpiRanks::speakUp() const {
  if (library != nullptr)
    setSilent(false);
}

int MpiRanks::defaultThreads() const {
  if (neighbours == 1 || std::getenv("OMP_NUM_THREADS") != nullptr)
    return 0;
  const auto share = static_cast<int>(std::thread::hardware_concurrency()) / neighbours;
  return std::clamp(share, 1, gradc_default_threads());
}

int MpiRanks::defaultDevice() const {
  // Making the trainer says why there is none.
  int count = 0;
  return localRank != 0 && gradc_device_count(&count) == GRADC_OK && count != 0 ? localRank % count
                                                                                : 0;
}

void MpiRanks::finish() {
  if (library == nullptr)
    return;
  Ranks::finish();
  lookUp<decltype(gradc_mpi_finish)>(std::exchange(library, nullptr), "gradc_mpi_finish")();
}

} // namespace gradc::cli
