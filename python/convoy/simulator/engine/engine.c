/* The whole engine as one translation unit, so that the checks inline into the accesses. */
#include "collectives.c"
#include "counters.c"
#include "matrices.c"
#include "memory.c"
#include "races.c"
#include "schedule.c"
