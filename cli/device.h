// Memory and a clock on the device that the command runs on: the CPU until a GPU is opened.
#ifndef TW_CLI_DEVICE_H
#define TW_CLI_DEVICE_H

#include "tilewright.h"

// The first GPU if the library can use it, else the CPU. It says why it passes a GPU over.
int device_default(void);

// `device` is TW_CPU or TW_CUDA(index).
tw_status device_open(int device, tw_error *error);
const char *device_name(void);

// These four are for a GPU. An empty buffer is NULL.
tw_status device_allocate(size_t bytes, void **memory, tw_error *error);
void device_free(void *memory);
tw_status device_upload(void *memory, const void *host, size_t bytes, tw_error *error);
tw_status device_download(void *host, const void *memory, size_t bytes, tw_error *error);

// From a clock that never goes back.
double host_seconds(void);

// On a GPU, the time is that of the work queued between the two.
tw_status device_start_timer(tw_error *error);
tw_status device_stop_timer(double *seconds, tw_error *error);

#endif
