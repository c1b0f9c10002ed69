// Changes XLA's process-wide flags, for which the `xla` crate has no call. See flags.rs.

#include <string>
#include <vector>

#include "xla/debug_options_flags.h"

// Returns to the defaults and the user's XLA_FLAGS.
extern "C" void traxel_reset_xla_flags() noexcept {
  // The flags are allocated on first use, and a reset does not count as one.
  xla::GetDebugOptionsFromFlags();
  xla::ResetFlagValues();
  xla::ParseDebugOptionFlagsFromEnv(/*reset_envvar=*/true);
}

// Applies one `--name=value`. False if XLA knows no such name, or refuses the value.
extern "C" bool traxel_set_xla_flag(const char* text, size_t length) noexcept {
  std::vector<tsl::Flag> known;
  xla::AppendDebugOptionsFlags(&known);
  std::string program, flag(text, length);
  char* argv[] = {program.data(), flag.data(), nullptr};
  int argc = 2;
  // The parser leaves in argv whatever it does not recognise.
  return tsl::Flags::Parse(&argc, argv, known) && argc == 1;
}
