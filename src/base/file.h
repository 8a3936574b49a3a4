#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "base/bytes.h"
#include "base/memory.h"

// Files. Failures throw std::filesystem::filesystem_error with the path and the system's reason.
// File and Mapping are in file_posix.cc and file_windows.cc.

namespace rotaq::detail {

// The path for a message, in UTF-8.
std::string text_of(const std::filesystem::path& path);

class File {
 public:
  enum class Access : uint8_t { read, update, create };

  File(std::filesystem::path path, Access access);
  File(const File&) = delete;
  File& operator=(const File&) = delete;
  ~File();

  [[nodiscard]] uint64_t size() const;
  // Returns how many bytes it read, fewer than asked only at the file's end.
  size_t read(uint64_t offset, std::span<uint8_t> bytes) const;
  void write(uint64_t offset, Bytes bytes) const;
  void resize(uint64_t size) const;
  // Returns when all that was written would survive a power cut.
  void sync() const;

  // An advisory lock, shared among readers, that lasts until `unlock` or the destructor.
  void lock(bool exclusive) const;
  void unlock() const;

 private:
  friend class Mapping;
  friend class Replacement;

  void check(bool succeeded, const char* action) const;
  // Whether its path still leads to it.
  [[nodiscard]] bool has_its_name() const;
  void take_permissions(const std::filesystem::path& model) const;
  // Gives it the place of another file in its folder.
  void rename(const std::filesystem::path& target) const;
  // Returns when that would survive a power cut.
  void sync_folder() const;

  std::filesystem::path path_;
#ifdef _WIN32
  void* handle_ = nullptr;
#else
  int descriptor_ = -1;
#endif
};

// The first `size` bytes of a file, read-only. It outlives the File, and the file's name.
class Mapping {
 public:
  Mapping(const File& file, size_t size);
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;
  ~Mapping();

  [[nodiscard]] Bytes bytes() const { return bytes_; }

 private:
#ifdef _WIN32
  Pages copy_;
#endif
  Bytes bytes_;
};

// A new version of a file, written beside it. Whenever the process dies, the path holds the old
// file or the whole new one. Only one Replacement of a path exists at a time, across processes, so
// it also serves as the lock for changing the file in place.
class Replacement {
 public:
  // Follows symbolic links, and keeps the permissions of a file that exists.
  explicit Replacement(const std::filesystem::path& path);
  Replacement(const Replacement&) = delete;
  Replacement& operator=(const Replacement&) = delete;
  ~Replacement();

  [[nodiscard]] const File& file() const { return *file_; }
  // Makes the new version durable and gives it the path.
  void commit();

 private:
  std::filesystem::path target_;
  std::unique_ptr<File> file_;
  bool renamed_ = false;
};

}  // namespace rotaq::detail
