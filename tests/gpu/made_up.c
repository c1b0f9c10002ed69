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

static PJRT_Error *as_code(PJRT_Error_Code code, const char *message, size_t size) { return (PJRT_Error *)code; }

// As two of XLA's clients do: each puts a value, too long for MPI to send at once, and waits for the other's.
static void meet(PJRT_Client_Create_Args *args) {
  static char value[1 << 20];
  PJRT_CallbackError error = as_code;
  char own = '0' + setting("OMPI_COMM_WORLD_RANK"), other = own ^ 1;
  memset(value, own, sizeof value);
  args->kv_put_callback(&(PJRT_KeyValuePutCallback_Args){0, NULL, &own, 1, value, sizeof value, &error});
  PJRT_KeyValueGetCallback_Args get = {0, NULL, &other, 1, 60000, &error}, late = {0, NULL, "x", 1, 10, &error};
  PJRT_KeyValueTryGetCallback_Args tried = {0, NULL, &own, 1, &error}, absent = {0, NULL, "x", 1, &error};
  if (args->kv_get_callback(&get) || args->kv_try_get_callback(&tried)) return;
  fprintf(stderr, "%c got %zu of %c, and errors %d and %d;", tried.value[0], get.value_size, get.value[get.value_size - 1],
          (int)(size_t)args->kv_get_callback(&late), (int)(size_t)args->kv_try_get_callback(&absent));
  get.value_deleter_callback(get.value);
}

static PJRT_Error *create(PJRT_Client_Create_Args *args) {
  for (const PJRT_NamedValue *it = args->create_options; args->num_options; it++, args->num_options--) {
    fprintf(stderr, "%.*s =", (int)it->name_size, it->name);
    if (it->type == PJRT_NamedValue_kBool) fprintf(stderr, " %d", it->bool_value);
    if (it->type == PJRT_NamedValue_kInt64) fprintf(stderr, " %ld", it->int64_value);
    if (it->type == PJRT_NamedValue_kFloat) fprintf(stderr, " %.2f", it->float_value);
    for (size_t i = 0; it->type == PJRT_NamedValue_kInt64List && i < it->value_size; i++)
      fprintf(stderr, " %ld", it->int64_array_value[i]);
    fprintf(stderr, ";");
  }
  if (args->kv_put_callback) meet(args);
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
