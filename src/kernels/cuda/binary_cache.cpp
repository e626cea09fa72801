// An entry is the whole key, the binary, and a hash of both.
#include "kernels/cuda/binary_cache.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <iomanip>
#include <sstream>

namespace dy2st::kernels::cuda {
namespace {

namespace fs = std::filesystem;

constexpr size_t kHashDigits = 16;

std::string hash_of(std::string_view text) {
  std::ostringstream digits;
  digits << std::hex << std::setfill('0') << std::setw(kHashDigits)
         << std::hash<std::string_view>()(text);
  return digits.str();
}

// Whoever could write there could have their code run.
bool is_private(const struct stat& facts) {
  return facts.st_uid == geteuid() && (facts.st_mode & (S_IRWXG | S_IRWXO)) == 0;
}

std::optional<fs::path> private_folder() {
  const char *const root = std::getenv("XDG_CACHE_HOME"), *const home = std::getenv("HOME");
  const bool has_root = root != nullptr && root[0] == '/';
  if (!has_root && (home == nullptr || home[0] != '/')) return std::nullopt;
  fs::path folder = (has_root ? fs::path(root) : fs::path(home) / ".cache") / "dy2st";
  std::error_code ignored;
  fs::create_directories(folder.parent_path(), ignored);
  mkdir(folder.c_str(), S_IRWXU);
  struct stat facts{};
  if (stat(folder.c_str(), &facts) != 0 || !is_private(facts)) return std::nullopt;
  return folder;
}

// The open file is checked too, since the owner of a folder further up could have swapped ours.
std::string private_contents(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file < 0) return {};
  struct stat facts{};
  std::string contents(fstat(file, &facts) == 0 && is_private(facts) ? facts.st_size : 0, '\0');
  const bool is_whole = read(file, contents.data(), contents.size()) == std::ssize(contents);
  close(file);
  return is_whole ? contents : std::string();
}

}  // namespace

std::optional<std::string> find_cached(const std::string& key) {
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return std::nullopt;
  const std::string contents = private_contents(*folder / hash_of(key));
  const std::string_view entry = contents;
  if (entry.size() < key.size() + 1 + kHashDigits || !entry.starts_with(key + '\0')) return {};
  const std::string_view hashed = entry.substr(0, entry.size() - kHashDigits);
  if (!entry.ends_with(hash_of(hashed))) return std::nullopt;
  return std::string(hashed.substr(key.size() + 1));
}

void cache(const std::string& key, const std::string& binary) {
  const std::optional<fs::path> folder = private_folder();
  if (!folder) return;
  std::string draft = *folder / "draft-XXXXXX";
  const int file = mkstemp(draft.data());
  if (file < 0) return;
  std::string entry = key + '\0' + binary;
  entry += hash_of(entry);
  const bool is_whole = write(file, entry.data(), entry.size()) == std::ssize(entry);
  if (close(file) != 0 || !is_whole || rename(draft.c_str(), (*folder / hash_of(key)).c_str()) != 0)
    unlink(draft.c_str());
}

}  // namespace dy2st::kernels::cuda
