// Which operators are differentiated.
#pragma once

#include <optional>
#include <string_view>

namespace dy2st::frameworks::torch {

// The first string of the name's group in saving.def.
std::optional<std::string_view> saving_of(std::string_view name);

}  // namespace dy2st::frameworks::torch
