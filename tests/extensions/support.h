// The tests of this folder are users' extensions. They are also built against the installed package,
// so they include only public headers, Catch2, the standard library and each other.
#pragma once

#include <levin/trainer/trainer_options.h>

#include <cstdlib>
#include <filesystem>
#include <stdexcept>
#include <string>

namespace extensions {

/// A new folder that is removed with everything in it.
class TempDir {
 public:
  TempDir() {
    std::string name = std::filesystem::temp_directory_path() / "levin extension XXXXXX";
    if (mkdtemp(name.data()) == nullptr) throw std::runtime_error("Cannot create " + name);
    path_ = name;
  }
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;
  ~TempDir() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

/// `options` without the stock checkpoints, summary, progress bar and loggers.
inline levin::TrainerOptions quiet(levin::TrainerOptions options = {}) {
  options.enable_checkpointing = false;
  options.enable_model_summary = false;
  options.enable_progress_bar = false;
  options.logger = !options.loggers.empty();
  return options;
}

}  // namespace extensions
