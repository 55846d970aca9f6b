#include "tools/gradc/Ranks.h"

#include "runtime/mpi/World.h"
#include "runtime/platform/Threads.h"
#include "tools/gradc/Command.h"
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

} // namespace

bool Ranks::wereLaunched() {
  // Open MPI sets the first, and MPICH and its kin the second.
  for (const char *variable : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE"})
    if (const char *size = std::getenv(variable))
      return parseInteger(size) != 1;
  return std::getenv("PMIX_RANK") != nullptr;
}

Ranks::Ranks() {
  if (!wereLaunched())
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

Ranks::~Ranks() { speakUp(); }

void Ranks::speakUp() const {
  if (library != nullptr)
    setSilent(false);
}

int Ranks::defaultThreads() const {
  if (neighbours == 1 || std::getenv("OMP_NUM_THREADS") != nullptr)
    return 0;
  const auto share = static_cast<int>(std::thread::hardware_concurrency()) / neighbours;
  return std::clamp(share, 1, static_cast<int>(rt::threadCount({})));
}

int Ranks::defaultDevice() const {
  // Making the trainer says why there is none.
  int count = 0;
  return localRank != 0 && gradc_device_count(&count) == GRADC_OK && count != 0 ? localRank % count
                                                                                : 0;
}

void Ranks::join(Trainer &trainer, bool lossIsSum) const {
  gradc_group members = group;
  members.add_gradients = static_cast<int>(lossIsSum);
  if (size() > 1)
    trainer.joinGroup(members);
}

int64_t Ranks::sum(int64_t own) const {
  if (size() > 1)
    if (const char *reason = group.sum(group.context, &own, 1, GRADC_INT64))
      refuse("rank ", rank(), " lost the others: ", reason);
  return own;
}

bool Ranks::any(bool own) const { return sum(own ? 1 : 0) != 0; }

void Ranks::requireSame(int64_t own, std::string_view what) const {
  if (const int64_t first = sum(isFirst() ? own : 0); own != first)
    refuse("the ", what, " is ", first, " on rank 0 and ", own, " on rank ", rank(),
           ": give every rank the same files and flags");
}

void Ranks::finish() {
  if (library == nullptr)
    return;
  wait();
  lookUp<decltype(gradc_mpi_finish)>(std::exchange(library, nullptr), "gradc_mpi_finish")();
}

} // namespace gradc::cli
