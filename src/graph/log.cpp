#include "graph/log.h"

#include <cstdlib>
#include <iostream>
#include <string>

namespace dy2st::graph {

bool is_logged(std::string_view channel) {
  static const char* const setting = std::getenv("DY2ST_LOG");
  if (setting == nullptr) return false;
  return ("," + std::string(setting) + ",").find("," + std::string(channel) + ",") !=
         std::string::npos;
}

void log(std::string_view channel, std::string_view text) {
  std::cerr << "[dy2st " << channel << "]\n" << text << (text.ends_with('\n') ? "" : "\n");
}

}  // namespace dy2st::graph
