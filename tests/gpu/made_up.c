// A made-up NVIDIA driver, and a "CUDA" plugin that prints its options and computes on the CPU.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt_c_api.h"

static int setting(const char *name) { return atoi(getenv(name)); }

int cuDriverGetVersion(int *version) { return *version = setting("CUDA"), 0; }
int cuInit(unsigned flags) { return setting("GPUS") ? 0 : 100; }
int cuDeviceGetCount(int *count) { return *count = setting("GPUS"), 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  return *value = which == 75 ? setting("CAPABILITY") / 10 : setting("CAPABILITY") % 10, 0;
}
int cuMemcpyDtoHAsync_v2(void) { return 1; }
int cuMemcpyHtoDAsync_v2(void) { return 1; }
int cuMemcpyDtoDAsync_v2(void) { return 1; }
int cuStreamSynchronize(void) { return 1; }

static const PJRT_Api *real;

static PJRT_Error *create(PJRT_Client_Create_Args *args) {
  for (const PJRT_NamedValue *it = args->create_options; args->num_options; it++, args->num_options--) {
    fprintf(stderr, "%.*s =", (int)it->name_size, it->name);
    if (it->type == PJRT_NamedValue_kBool) fprintf(stderr, " %d", it->bool_value);
    if (it->type == PJRT_NamedValue_kFloat) fprintf(stderr, " %.2f", it->float_value);
    for (size_t i = 0; it->type == PJRT_NamedValue_kInt64List && i < it->value_size; i++)
      fprintf(stderr, " %ld", it->int64_array_value[i]);
    fprintf(stderr, ";");
  }
  PJRT_NamedValue one = {sizeof one, NULL, "cpu_device_count", 16, PJRT_NamedValue_kInt64, {.int64_value = 1}, 1};
  args->create_options = &one, args->num_options = 1;
  return real->PJRT_Client_Create(args);
}

static PJRT_Error *name(PJRT_Client_PlatformName_Args *args) {
  return args->platform_name = "cuda", args->platform_name_size = 4, NULL;
}

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  if (memmem(args->compile_options, args->compile_options_size, "xla_gpu_deterministic_ops", 25))
    fprintf(stderr, "deterministic;");
  return real->PJRT_Client_Compile(args);
}

const PJRT_Api *GetPjrtApi(void) {
  static PJRT_Api api;
  static PJRT_Extension_Base for_gpus = {sizeof for_gpus, PJRT_Extension_Type_Gpu_Custom_Call};
  const PJRT_Api *(*get)(void) = dlsym(dlopen(getenv("REAL_PLUGIN"), RTLD_NOW), "GetPjrtApi");
  api = *(real = get());
  api.extension_start = &for_gpus;
  api.PJRT_Client_Create = create;
  api.PJRT_Client_PlatformName = name;
  api.PJRT_Client_Compile = compile;
  return &api;
}
