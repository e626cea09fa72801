// Daemon threads at interpreter exit.
#pragma once

#include <cxxabi.h>
#include <unistd.h>

namespace dy2st::frame_hook {

// Before 3.14, CPython ends a daemon thread that asks for the GIL by unwinding its stack. Our
// destructors would then free objects without the GIL, so the thread sleeps instead, as in 3.14.
// That exception has no object, which UBSan takes for a null reference.
template <class Body>
[[gnu::no_sanitize("null", "alignment")]] auto may_wait_for_gil(const Body& body) {
  try {
    return body();
  } catch (const abi::__forced_unwind&) {
    for (;;) pause();
  }
}

}  // namespace dy2st::frame_hook
