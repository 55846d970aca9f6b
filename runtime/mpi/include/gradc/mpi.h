/* Data-parallel training over MPI. docs/several-machines.md shows it in use. */
#ifndef GRADC_MPI_H
#define GRADC_MPI_H

#include <gradc/gradc.h>
#include <mpi.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The processes of a communicator, for gradc_join_group(). MPI must be initialized, and the
 * communicator must last as long as the trainer is in the group. */
gradc_group gradc_mpi_group(MPI_Comm communicator);

#ifdef __cplusplus
}
#endif

#endif
