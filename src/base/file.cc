#include "base/file.h"

#include <system_error>

namespace rotaq::detail {

namespace fs = std::filesystem;

std::string text_of(const fs::path& path) {
  const std::u8string text = path.u8string();
  return {text.begin(), text.end()};
}

Replacement::Replacement(const fs::path& path) : target_(fs::weakly_canonical(fs::absolute(path))) {
  const auto refuse = [&](const char* action, std::errc reason) {
    throw fs::filesystem_error(action, path, std::make_error_code(reason));
  };
  const fs::file_status old = fs::status(target_);
  if (fs::exists(old) && !fs::is_regular_file(old)) {
    refuse("cannot replace",
           fs::is_directory(old) ? std::errc::is_a_directory : std::errc::invalid_argument);
  }
  if (fs::exists(old)) {
    const File writable(path, File::Access::update);  // Renaming would get past write protection.
  }
  if (!fs::is_directory(target_.parent_path())) {
    refuse("cannot create", std::errc::no_such_file_or_directory);
  }

  // One fixed name, so that the next save reuses what a killed one left.
  fs::path beside = target_.parent_path() / fs::path(".").concat(target_.filename().native());
  beside += ".saving";
  // The lock's last holder renamed or removed its file, which may be the one that we opened.
  do {
    file_.reset();
    file_ = std::make_unique<File>(beside, File::Access::create);
    file_->lock(true);
  } while (!file_->has_its_name());
  if (file_->size() > 0) file_->resize(0);
  if (fs::exists(old)) file_->take_permissions(target_);
}

Replacement::~Replacement() {
  std::error_code ignored;
  if (!renamed_) fs::remove(file_->path_, ignored);
}

void Replacement::commit() {
  file_->sync();
  file_->rename(target_);
  renamed_ = true;
  file_->sync_folder();
}

}  // namespace rotaq::detail
