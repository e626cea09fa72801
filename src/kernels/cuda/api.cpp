#include "kernels/cuda/api.h"

#include <dlfcn.h>

#include <array>

namespace dy2st::kernels::cuda {
namespace {

enum Library : uint8_t { Driver, Compiler, Blas, Dnn };

// The newest first.
constexpr std::array<const char*, 2> kFiles[] = {{"libcuda.so.1", "libcuda.so.1"},
                                                 {"libnvrtc.so.13", "libnvrtc.so.12"},
                                                 {"libcublasLt.so.13", "libcublasLt.so.12"},
                                                 {"libcudnn.so.9", "libcudnn.so.8"}};

void* substitute = nullptr;

// A copy that torch has loaded comes first.
void* open(Library library) {
  if (substitute != nullptr) return substitute;
  for (const int only_loaded : {RTLD_NOLOAD, 0}) {
    for (const char* file : kFiles[library]) {
      if (void* const found = dlopen(file, RTLD_LAZY | only_loaded)) return found;
    }
  }
  throw Failure(std::string(kFiles[library][0]) + " is not found");
}

void* find(Library library, const char* symbol) {
  if (void* const found = dlsym(open(library), symbol)) return found;
  throw Failure(std::string(kFiles[library][0]) + " is too old to have " + symbol);
}

template <Library library>
void fail(const char* name, int status) {
  const char* text = nullptr;
  if (library == Driver) get_error_text_function().attempt(status, &text);
  throw Failure(std::string(name) +
                " failed: " + (text != nullptr ? text : "status " + std::to_string(status)));
}

}  // namespace

#define DY_FUNCTION(library, name, symbol, ...)                                                  \
  const Function<__VA_ARGS__>& name##_function() {                                               \
    static const Function<__VA_ARGS__> function{                                                 \
        #symbol, reinterpret_cast<int (*)(__VA_ARGS__)>(find(library, #symbol)), fail<library>}; \
    return function;                                                                             \
  }
#include "kernels/cuda/api.def"
#undef DY_FUNCTION

void substitute_libraries(const std::string& path) {
  substitute = dlopen(path.c_str(), RTLD_NOW);
  if (substitute == nullptr) throw Failure(dlerror());
}

}  // namespace dy2st::kernels::cuda
