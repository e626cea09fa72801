// Keeps what NVRTC has made on disk. Any entry may be deleted at any time.
#pragma once

#include <optional>
#include <string>

namespace dy2st::kernels::cuda {

// Both do nothing unless the folder is the user's alone. A damaged entry is not found.
std::optional<std::string> find_cached(const std::string& key);
void cache(const std::string& key, const std::string& binary);

}  // namespace dy2st::kernels::cuda
