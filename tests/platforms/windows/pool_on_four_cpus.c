/* The thread pool, told that there are four CPUs, so that it starts threads on any machine. */
#include <windows.h>

#define GetProcessAffinityMask(process, mask, system_mask) (*(mask) = *(system_mask) = 0xF)
#include "tencast_pool.c"
