// PROGRAM FOLDER < SYMBOLS: makes and removes a tree of files in FOLDER, and checks that each symbol
// is libstdc++'s, although LibTorch is loaded.
#include <dlfcn.h>

#include <filesystem>
#include <fstream>
#include <iostream>
#include <string>

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  int faults = 0;
  const auto fault = [&](const std::string& text) {
    std::cerr << text << '\n';
    ++faults;
  };
  if (dlopen("libtorch.so", RTLD_LAZY | RTLD_NOLOAD) == nullptr) fault("LibTorch is not loaded.");

  const std::filesystem::path tree = std::filesystem::path(argv[1]) / "tree";
  std::filesystem::create_directories(tree / "branch");
  std::ofstream(tree / "branch/leaf") << "text";
  if (std::filesystem::remove_all(tree) != 3) fault("remove_all did not remove three entries.");

  for (std::string symbol; std::cin >> symbol;) {
    Dl_info file;
    const bool found = dladdr(dlsym(RTLD_DEFAULT, symbol.c_str()), &file) != 0;
    if (!found || !std::filesystem::path(file.dli_fname).filename().string().starts_with("libstdc++"))
      fault(symbol.append(" comes from ").append(found ? file.dli_fname : "nowhere"));
  }
  return faults == 0 ? 0 : 1;
}
