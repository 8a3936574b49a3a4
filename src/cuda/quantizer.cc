#include "base/check.h"
#include "codec/code_format.h"
#include "cuda/back_end.h"
#include "cuda/checks.h"
#include "cuda/kernels/views.h"
#include "cuda/tables.h"

namespace rotaq::detail::gpu {

class Encoder {
 public:
  Encoder(const CodeFormat& format, int device) : device(checked_device(device, kOwner)) {
    const DeviceScope scope(device);
    job.codec = tables_.add_codec(format.codec(), kOwner);
    job.direction = tables_.add(format.direction());
    job.code_size = static_cast<int>(format.size());
    job.plane_bytes = static_cast<int>(format.codec().plane_bytes());
  }

  int device;
  EncodeJob job{};  // What is the same for every call.

 private:
  static constexpr std::string_view kOwner = "cuda.Quantizer";

  Tables tables_;
};

}  // namespace rotaq::detail::gpu

namespace rotaq::cuda {

namespace gpu = detail::gpu;

Quantizer::Quantizer(const rotaq::Quantizer& quantizer, int device)
    : encoder_(std::make_shared<gpu::Encoder>(detail::BackEnd::format(quantizer), device)) {}

int Quantizer::device() const { return encoder_->device; }
size_t Quantizer::dim() const { return encoder_->job.codec.dim(); }
size_t Quantizer::code_size() const { return encoder_->job.code_size; }

void Quantizer::encode(const Rows& rows, std::span<uint8_t> codes, const Call& call) const {
  const detail::Wording wording{"cuda.Quantizer.encode"};
  detail::check_shape(rows, dim(), wording);
  gpu::EncodeJob job = encoder_->job;
  job.rows = gpu::as_tokens(rows);
  job.codes = codes.data();
  gpu::check_type(job.rows, wording.operation, "rows");
  detail::require(codes.size() == rows.count * code_size(), wording.operation,
                  ": the result needs room for ", rows.count, " x ", code_size(), " values, got ",
                  codes.size());

  const gpu::DeviceScope scope(device());
  const gpu::Queue queue{device(), call.stream};
  if (!call.check || queue.capturing()) return gpu::encode(queue, job);
  const gpu::Faults faults(queue, 1);
  job.fault = faults.of(0);
  gpu::encode(queue, job);
  faults.reject(rows, wording);
}

}  // namespace rotaq::cuda
