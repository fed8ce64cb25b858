// What goes wrong in the emulator. A fault unwinds to the driver call that ran the work, which
// prints it and returns its code.
#pragma once

#include <fmt/core.h>

#include <string>

namespace heddle::emulator {

/// The values of CUresult.
enum class Code : int {
  kSuccess = 0,
  kInvalidValue = 1,
  kOutOfMemory = 2,
  kNotInitialized = 3,
  kNoDevice = 100,
  kInvalidDevice = 101,
  kInvalidContext = 201,
  kNoBinaryForGpu = 209,
  kInvalidPtx = 218,
  kInvalidHandle = 400,
  kIllegalState = 401,
  kNotFound = 500,
  kNotReady = 600,
  kIllegalAddress = 700,
  kLaunchOutOfResources = 701,
  kLaunchTimeout = 702,
  kIllegalInstruction = 715,
  kMisalignedAddress = 716,
  kLaunchFailed = 719,
  kNotSupported = 801,
  kCaptureUnsupported = 900,
  kCaptureInvalidated = 901,
  kCaptureUnjoined = 904,
  kCaptureIsolation = 905,
  kCapturedEvent = 907,
  kInvalidClusterSize = 912,
};

struct Fault {
  Code code;
  std::string message;
};

template <typename... Args>
[[noreturn]] void fail(Code code, fmt::format_string<Args...> format, Args&&... args) {
  throw Fault{code, fmt::vformat(format, fmt::make_format_args(args...))};
}

/// For what the PTX ISA leaves undefined or forbids, where no more specific kind applies.
template <typename... Args>
[[noreturn]] void misuse(fmt::format_string<Args...> format, Args&&... args) {
  throw Fault{Code::kIllegalInstruction,
              "misuse: " + fmt::vformat(format, fmt::make_format_args(args...))};
}

}  // namespace heddle::emulator
