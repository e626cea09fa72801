// Dumps of each stage, chosen by DY2ST_LOG, a comma-separated list of channels.
#pragma once

#include <string_view>

namespace dy2st::graph {

// Channels: breaks, recompiles, guards, source, graph, loops, asm. And perf, which is no dump.
bool is_logged(std::string_view channel);

// Writes to stderr under a heading. Callers test is_logged first, to avoid making the text.
void log(std::string_view channel, std::string_view text);

}  // namespace dy2st::graph
