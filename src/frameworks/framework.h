// The tensor libraries that dy2st compiles.
#pragma once

#include "bytecode/framework.h"

namespace dy2st::frameworks {

// Never destroyed, since it holds Python objects.
bytecode::Framework& framework();

}  // namespace dy2st::frameworks
