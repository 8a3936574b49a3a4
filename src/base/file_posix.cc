#include "base/file.h"

#ifndef _WIN32

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

namespace rotaq::detail {

namespace fs = std::filesystem;

namespace {

template <class Call>
auto unless_interrupted(const Call& call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

}  // namespace

File::File(fs::path path, Access access) : path_(std::move(path)) {
  const int flags = access == Access::read     ? O_RDONLY
                    : access == Access::update ? O_RDWR
                                               : O_RDWR | O_CREAT | O_NOFOLLOW;
  // Without O_NONBLOCK, opening a named pipe would wait for ever. It does not affect files.
  descriptor_ =
      unless_interrupted([&] { return open(path_.c_str(), flags | O_CLOEXEC | O_NONBLOCK, 0666); });
  check(descriptor_ >= 0, "cannot open");
}

File::~File() {
  unlock();  // A forked child may hold the descriptor too, and would keep the lock.
  close(descriptor_);
}

void File::check(bool succeeded, const char* action) const {
  if (!succeeded) throw fs::filesystem_error(action, path_, {errno, std::generic_category()});
}

uint64_t File::size() const {
  struct stat status {};
  check(fstat(descriptor_, &status) == 0, "cannot inspect");
  return status.st_size;
}

size_t File::read(uint64_t offset, std::span<uint8_t> bytes) const {
  size_t done = 0;
  while (done < bytes.size()) {
    const ssize_t count = unless_interrupted([&] {
      return pread(descriptor_, &bytes[done], bytes.size() - done,
                   static_cast<off_t>(offset + done));
    });
    check(count >= 0, "cannot read");
    if (count == 0) break;
    done += count;
  }
  return done;
}

void File::write(uint64_t offset, Bytes bytes) const {
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count = unless_interrupted([&] {
      return pwrite(descriptor_, &bytes[done], bytes.size() - done,
                    static_cast<off_t>(offset + done));
    });
    check(count >= 0, "cannot write");
    done += count;
  }
}

void File::resize(uint64_t size) const {
  check(unless_interrupted([&] { return ftruncate(descriptor_, static_cast<off_t>(size)); }) == 0,
        "cannot resize");
}

void File::sync() const {
#ifdef F_FULLFSYNC  // On macOS, fsync leaves the data in the drive's cache.
  check(fcntl(descriptor_, F_FULLFSYNC) == 0, "cannot sync");
#else
  check(unless_interrupted([&] { return fsync(descriptor_); }) == 0, "cannot sync");
#endif
}

void File::lock(bool exclusive) const {
  check(unless_interrupted([&] { return flock(descriptor_, exclusive ? LOCK_EX : LOCK_SH); }) == 0,
        "cannot lock");
}

void File::unlock() const { flock(descriptor_, LOCK_UN); }

bool File::has_its_name() const {
  struct stat held {};
  struct stat named {};
  check(fstat(descriptor_, &held) == 0, "cannot inspect");
  return stat(path_.c_str(), &named) == 0 && named.st_ino == held.st_ino;
}

void File::take_permissions(const fs::path& model) const {
  fs::permissions(path_, fs::status(model).permissions());
}

void File::rename(const fs::path& target) const { fs::rename(path_, target); }

void File::sync_folder() const { File(path_.parent_path(), Access::read).sync(); }

Mapping::Mapping(const File& file, size_t size) {
  void* mapped = mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor_, 0);
  file.check(mapped != MAP_FAILED, "cannot map");
  bytes_ = {static_cast<const uint8_t*>(mapped), size};
}

Mapping::~Mapping() { munmap(const_cast<uint8_t*>(bytes_.data()), bytes_.size()); }

}  // namespace rotaq::detail

#endif
