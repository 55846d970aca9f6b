#include "support/MpiWorld.h"

#include <gradc/mpi.h>

namespace {

MPI_Datatype datatypeOf(gradc_type type) {
  if (type == GRADC_FLOAT32)
    return MPI_FLOAT;
  return type == GRADC_FLOAT64 ? MPI_DOUBLE : MPI_INT64_T;
}

/// The context is the communicator's Fortran handle, an integer in every MPI, so it needs no
/// memory.
const char *sum(void *context, void *values, size_t count, gradc_type type) {
  MPI_Comm communicator = MPI_Comm_f2c(static_cast<MPI_Fint>(reinterpret_cast<intptr_t>(context)));
  const int status = MPI_Allreduce(MPI_IN_PLACE, values, static_cast<int>(count), datatypeOf(type),
                                   MPI_SUM, communicator);
  if (status == MPI_SUCCESS)
    return nullptr;
  thread_local char reason[MPI_MAX_ERROR_STRING];
  int length = 0;
  MPI_Error_string(status, reason, &length);
  return reason;
}

} // namespace

gradc_group gradc_mpi_group(MPI_Comm communicator) {
  const intptr_t handle = MPI_Comm_c2f(communicator);
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  gradc_group group{.sum = sum, .context = reinterpret_cast<void *>(handle)};
  MPI_Comm_rank(communicator, &group.rank);
  MPI_Comm_size(communicator, &group.size);
  return group;
}

gradc_group gradc_mpi_start(int *neighbours, int *localRank) {
  // Kernels run on other threads, but only this one calls MPI.
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm machine = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
  MPI_Comm_size(machine, neighbours);
  MPI_Comm_rank(machine, localRank);
  MPI_Comm_free(&machine);
  return gradc_mpi_group(MPI_COMM_WORLD);
}

void gradc_mpi_finish() { MPI_Finalize(); }
