// Registers a handler with XLA's FFI, for which the `xla` crate has no call. See handlers.rs.

#include "xla/ffi/api/c_api.h"

// The header that declares this takes seconds to compile.
namespace xla::ffi {
const XLA_FFI_Api* GetXlaFfiApi();
}

extern "C" bool traxel_register_host_handler(const char* name, size_t length,
                                             XLA_FFI_Handler* handler) noexcept {
  XLA_FFI_Handler_Register_Args args{};
  args.struct_size = XLA_FFI_Handler_Register_Args_STRUCT_SIZE;
  args.name = {name, length};
  args.platform = {"Host", 4};
  args.bundle.execute = handler;
  return xla::ffi::GetXlaFfiApi()->XLA_FFI_Handler_Register(&args) == nullptr;
}
