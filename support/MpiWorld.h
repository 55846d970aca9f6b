// For a program that loads the library at run time, and so has no <mpi.h>.
#pragma once

#include <gradc/gradc.h>

extern "C" {
/// Initializes MPI, and returns all the processes of the job. `neighbours` counts those on this
/// machine, itself included, and `localRank` is its place among them.
gradc_group gradc_mpi_start(int *neighbours, int *localRank);
/// Waits for the others. A process that ends without it makes mpirun end the job.
void gradc_mpi_finish();
}
