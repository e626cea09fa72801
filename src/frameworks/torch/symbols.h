// Finds what torch's loaded library exports.
#pragma once

#include <dlfcn.h>

namespace dy2st::frameworks::torch {

// Null if torch has no such symbol. Of a thread-local variable, it is the calling thread's copy.
inline void* find_symbol(const char* name) {
  void* library = dlopen("libtorch_cpu.so", RTLD_LAZY | RTLD_NOLOAD);
  if (library == nullptr) return nullptr;
  void* symbol = dlsym(library, name);
  dlclose(library);
  return symbol;
}

}  // namespace dy2st::frameworks::torch
