// A made-up NVIDIA driver, and a "CUDA" plugin that tells what it is asked and computes on the CPU.
// Variables of the environment describe the machine.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "pjrt_c_api.h"

#define tell(...) fprintf(stderr, __VA_ARGS__)

static int setting(const char *name) { return getenv(name) ? atoi(getenv(name)) : 0; }

static int rank(void) { return setting("PMIX_RANK"); }

// The driver, and the libraries' versions.

int cuDriverGetVersion(int *version) { return *version = setting("CUDA"), 0; }
int cuInit(unsigned flags) { return setting("GPUS") ? 0 : 100; }
int cuDeviceGetCount(int *count) { return *count = setting("GPUS"), 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  return *value = which == 75 ? setting("CAPABILITY") / 10 : setting("CAPABILITY") % 10, 0;
}
// With HIDDEN, each rank is shown only GPUs of its own.
int cuDeviceGetUuid_v2(char *uuid, int device) {
  return memset(uuid, device + setting("HIDDEN") * rank() * setting("GPUS"), 16), 0;
}
static int copy(void *to, const void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoHAsync_v2(void *to, void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyHtoDAsync_v2(void *to, void *from, size_t size) { return copy(to, from, size); }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size) { return copy(to, from, size); }
int cuStreamSynchronize(void) { return 0; }
size_t cudnnGetVersion(void) { return setting("CUDNN"); }

// The client.

static const PJRT_Api *real;
static PJRT_Device *const *all_devices;

static PJRT_Error *as_code(PJRT_Error_Code code, const char *message, size_t size) { return (PJRT_Error *)code; }

// As two of XLA's clients do: each puts a value, too long for MPI to send at once, and waits for the other's.
static void meet(PJRT_Client_Create_Args *args) {
  static char value[1 << 20];
  PJRT_CallbackError error = as_code;
  char own = '0' + rank(), other = own ^ 1;
  memset(value, own, sizeof value);
  args->kv_put_callback(&(PJRT_KeyValuePutCallback_Args){0, NULL, &own, 1, value, sizeof value, &error});
  PJRT_KeyValueGetCallback_Args get = {0, NULL, &other, 1, 60000, &error}, late = {0, NULL, "x", 1, 10, &error};
  PJRT_KeyValueTryGetCallback_Args tried = {0, NULL, &own, 1, &error}, absent = {0, NULL, "x", 1, &error};
  if (args->kv_get_callback(&get) || args->kv_try_get_callback(&tried)) return;
  tell("%c got %zu of %c, and errors %d and %d;", tried.value[0], get.value_size, get.value[get.value_size - 1],
       (int)(size_t)args->kv_get_callback(&late), (int)(size_t)args->kv_try_get_callback(&absent));
  get.value_deleter_callback(get.value);
}

static PJRT_Error *create(PJRT_Client_Create_Args *args) {
  char line[1000] = "", *end = line;
  for (const PJRT_NamedValue *it = args->create_options; args->num_options; it++, args->num_options--) {
    end += sprintf(end, "%.*s =", (int)it->name_size, it->name);
    if (it->type == PJRT_NamedValue_kBool) end += sprintf(end, " %d", it->bool_value);
    if (it->type == PJRT_NamedValue_kInt64) end += sprintf(end, " %ld", it->int64_value);
    if (it->type == PJRT_NamedValue_kFloat) end += sprintf(end, " %.2f", it->float_value);
    if (it->type == PJRT_NamedValue_kString) end += sprintf(end, " %.*s", (int)it->value_size, it->string_value);
    for (size_t i = 0; it->type == PJRT_NamedValue_kInt64List && i < it->value_size; i++)
      end += sprintf(end, " %ld", it->int64_array_value[i]);
    end += sprintf(end, ";");
  }
  tell("%s\n", line);
  if (args->kv_put_callback) meet(args);
  PJRT_NamedValue count = {sizeof count, NULL, "cpu_device_count", 16, PJRT_NamedValue_kInt64, {0}, 1};
  count.int64_value = setting("DEVICES");
  args->create_options = &count, args->num_options = 1;
  return real->PJRT_Client_Create(args);
}

static PJRT_Error *name(PJRT_Client_PlatformName_Args *args) {
  return args->platform_name = "cuda", args->platform_name_size = 4, NULL;
}

static PJRT_Error *upload(PJRT_Client_BufferFromHostBuffer_Args *args) {
  if (setting("VERBOSE") && args->num_dims)
    tell("uploads %ld rows with semantics %d;", args->dims[0], args->host_buffer_semantics);
  return real->PJRT_Client_BufferFromHostBuffer(args);
}

static PJRT_Error *await(PJRT_Event_Await_Args *args) {
  if (setting("VERBOSE")) tell("waits;");
  return real->PJRT_Event_Await(args);
}

// With SPANS, the client of each of two ranks has one of two devices, and plays the other's part too.

static PJRT_Error *own_devices(PJRT_Client_AddressableDevices_Args *args) {
  PJRT_Error *error = real->PJRT_Client_AddressableDevices(args);
  all_devices = args->addressable_devices;
  if (setting("SPANS")) args->addressable_devices += rank(), args->num_addressable_devices = 1;
  return error;
}

static PJRT_Error *process(PJRT_DeviceDescription_ProcessIndex_Args *args) {
  PJRT_DeviceDescription_Id_Args id = {sizeof id, NULL, args->device_description};
  PJRT_Error *error = real->PJRT_DeviceDescription_Id(&id);
  return args->process_index = setting("SPANS") * id.id, error;
}

static size_t devices_of(PJRT_LoadedExecutable *executable) {
  PJRT_LoadedExecutable_AddressableDevices_Args args = {sizeof args, NULL, executable};
  return real->PJRT_LoadedExecutable_AddressableDevices(&args), args.num_addressable_devices;
}

static PJRT_Error *execute(PJRT_LoadedExecutable_Execute_Args *args) {
  if (setting("VERBOSE")) tell("launches;");
  if (!setting("SPANS") || devices_of(args->executable) == 1) return real->PJRT_LoadedExecutable_Execute(args);
  int own = rank(), other = !own;
  PJRT_Buffer *copies[args->num_args + 1], *unused[1000];
  for (size_t i = 0; i < args->num_args; i++) {
    PJRT_Buffer_CopyToDevice_Args copy = {sizeof copy, NULL, args->argument_lists[0][i], all_devices[other]};
    real->PJRT_Buffer_CopyToDevice(&copy), copies[i] = copy.dst_buffer;
  }
  PJRT_Buffer *const *taken[2], **given[2];
  PJRT_Event *events[2];
  taken[own] = args->argument_lists[0], taken[other] = copies;
  given[own] = args->output_lists[0], given[other] = unused;
  PJRT_LoadedExecutable_Execute_Args both = *args;
  both.argument_lists = taken, both.output_lists = given, both.device_complete_events = events;
  both.num_devices = 2, both.execute_device = NULL;
  PJRT_Error *error = real->PJRT_LoadedExecutable_Execute(&both);
  if (args->device_complete_events) args->device_complete_events[0] = events[own];
  return error;
}

// The compiler.

static PJRT_Error *compile(PJRT_Client_Compile_Args *args) {
  const char *options[] = {"xla_gpu_deterministic_ops", "xla_gpu_shard_autotuning", "xla_autotune_cache_dir",
                           "xla_gpu_per_fusion_autotune_cache_dir", "home/autotuned/", "nvidia/cu13"};
  char line[1000] = "", *end = line;
  for (size_t i = 0; i < sizeof options / sizeof *options; i++)
    if (memmem(args->compile_options, args->compile_options_size, options[i], strlen(options[i])))
      end += sprintf(end, " %s", options[i]);
  PJRT_Error *error = real->PJRT_Client_Compile(args);
  size_t devices = error ? 0 : devices_of(args->executable);
  tell("[rank %d compiles for %zu with%s]\n", rank(), devices, line);
  if (devices < 2 || !setting("NO_PARTITIONER")) return error;
  PJRT_Program unknown = *args->program;
  unknown.format = "sdy", args->program = &unknown;
  return real->PJRT_Client_Compile(args);
}

static PJRT_Error *load(PJRT_Executable_DeserializeAndLoad_Args *args) {
  PJRT_Error *error = real->PJRT_Executable_DeserializeAndLoad(args);
  if (!error) tell("[rank %d loads for %zu]\n", rank(), devices_of(args->loaded_executable));
  return error;
}

// With CALLS, a handler for CUDA runs on the CPU, with a stream and an allocator in its table of XLA's functions.
// The plugin comes without the FFI's headers, so these structs are arrays of words.

typedef void *Handler(void **frame);
typedef struct { PJRT_Extension_Base base; void *others[2]; PJRT_Error *(*add)(void **args); } Calls;

static const Calls *real_calls;
static Handler *handlers[16];

static void *stream(void **args) { return args[3] = (void *)0x57, NULL; }
static void *allocate(void **args) { return args[5] = malloc((size_t)args[3]), NULL; }
static void *release(void **args) { return free(args[4]), NULL; }

static void *handle(int number, void **frame) {
  void *own[64], **table = frame[2];
  memcpy(own, table, (size_t)table[0]);
  own[10] = stream, own[15] = allocate, own[16] = release;
  frame[2] = own;
  void *error = handlers[number](frame);
  return frame[2] = table, error;
}

#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(10) X(11) X(12) X(13) X(14) X(15)
#define DEFINE(number) static void *handle_##number(void **frame) { return handle(number, frame); }
#define LIST(number) handle_##number,
EACH(DEFINE)

static PJRT_Error *add(void **args) {
  static Handler *wrappers[] = {EACH(LIST)};
  static int count;
  handlers[count] = args[3], args[3] = wrappers[count++];
  args[4] = "Host", args[5] = (void *)4;
  return real_calls->add(args);
}

const PJRT_Api *GetPjrtApi(void) {
  static PJRT_Api api;
  static Calls calls = {{sizeof calls, PJRT_Extension_Type_FFI}, {0}, add};
  static PJRT_Extension_Base for_gpus = {sizeof for_gpus, PJRT_Extension_Type_Gpu_Custom_Call};
  const PJRT_Api *(*get)(void) = dlsym(dlopen(getenv("REAL_PLUGIN"), RTLD_NOW), "GetPjrtApi");
  api = *(real = get());
  for (PJRT_Extension_Base *it = api.extension_start; it; it = it->next)
    if (it->type == PJRT_Extension_Type_FFI) real_calls = (Calls *)it;
  if (setting("CALLS")) for_gpus.next = &calls.base;
  if (setting("MINOR")) api.pjrt_api_version.minor_version = setting("MINOR");
  api.extension_start = &for_gpus;
  api.PJRT_Client_Create = create;
  api.PJRT_Client_PlatformName = name;
  api.PJRT_Client_AddressableDevices = own_devices;
  api.PJRT_Client_BufferFromHostBuffer = upload;
  api.PJRT_Client_Compile = compile;
  api.PJRT_DeviceDescription_ProcessIndex = process;
  api.PJRT_Event_Await = await;
  api.PJRT_Executable_DeserializeAndLoad = load;
  api.PJRT_LoadedExecutable_Execute = execute;
  return &api;
}
