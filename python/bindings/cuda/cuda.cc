// The submodule under rotaq.cuda, which chooses the streams and makes the results. Tensors come by
// DLPack, and a stream as its handle. The calls on caches keep the GIL, which is their lock.

#include "rotaq/cuda.h"

#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "../arrays.h"
#include "../bindings.h"
#include "base/check.h"
#include "cuda/runtime.h"

namespace rotaq::python {
namespace {

using detail::require;
using Array = nb::ndarray<>;
using Caches = std::vector<cuda::KVCache*>;

cuda::Stream to_stream(uintptr_t handle) {
  return reinterpret_cast<cuda::Stream>(handle);  // NOLINT(performance-no-int-to-ptr)
}

// Returns the array's address.
void* checked(const Array& array, int device, size_t axes, std::string_view what) {
  require(array.device_type() == detail::gpu::dlpack_device_type() && array.device_id() == device,
          what, " must be on cuda:", device);
  require(array.ndim() == axes, what, " must have ", axes, " axes, got ", array.ndim());
  require(array.size() == 0 || array.shape(axes - 1) == 1 || array.stride(axes - 1) == 1, what,
          " must be contiguous along the last axis");
  return array.data();
}

template <class T>
std::span<T> to_span(const Array& array, int device, std::string_view what) {
  require(array.dtype() == nb::dtype<T>(), what, " has the wrong type");
  return {static_cast<T*>(checked(array, device, 1, what)), array.size()};
}

Scalar type_of(const Array& array, std::string_view what) {
  const std::optional<Scalar> type = scalar_of(array.dtype());
  require(type.has_value(), what, " has a type that rotaq does not read");
  return type.value_or(Scalar::float32);
}

ptrdiff_t stride_of(const Array& array, size_t axis) {
  return array.stride(axis) * static_cast<ptrdiff_t>(array.itemsize());
}

Rows to_rows(const Array& array, int device, std::string_view what) {
  return {checked(array, device, 2, what), type_of(array, what), array.shape(0), array.shape(1),
          stride_of(array, 0)};
}

template <class Void = const void>
cuda::Tensor<Void> to_tensor(const Array& array, const Caches& caches, std::string_view what) {
  require(!caches.empty() && caches[0] != nullptr, "cuda: there are no caches");
  return {checked(array, caches[0]->device(), 4, what),
          type_of(array, what),
          array.shape(0),
          array.shape(1),
          array.shape(2),
          array.shape(3),
          stride_of(array, 2),
          stride_of(array, 1),
          stride_of(array, 0)};
}

void encode(const cuda::Quantizer& self, const Array& x, const Array& codes, uintptr_t stream,
            bool check) {
  const Rows rows = to_rows(x, self.device(), "cuda.Quantizer.encode: x");
  const auto out = to_span<uint8_t>(codes, self.device(), "cuda.Quantizer.encode: the result");
  released([&] { self.encode(rows, out, {to_stream(stream), check}); });
}

void search(const cuda::Index& self, const Array& queries, size_t k, const Array& scores,
            const Array& ids, uintptr_t stream, bool check) {
  const Rows rows = to_rows(queries, self.device(), "cuda.Index.search: queries");
  const auto best = to_span<float>(scores, self.device(), "cuda.Index.search: the scores");
  const auto found = to_span<int64_t>(ids, self.device(), "cuda.Index.search: the ids");
  released([&] { self.search(rows, k, best, found, {to_stream(stream), check}); });
}

void append(const Caches& caches, const Array& keys, const Array& values,
            const std::optional<Array>& queries, uintptr_t stream, bool check) {
  std::optional<cuda::Input> given;
  if (queries) given = to_tensor(*queries, caches, "cuda.append: queries");
  cuda::append(caches, to_tensor(keys, caches, "cuda.append: keys"),
               to_tensor(values, caches, "cuda.append: values"), given, {to_stream(stream), check});
}

// `tensors` are the queries, and for `extend` the keys and the values.
void attend(const Caches& caches, const std::vector<Array>& tensors, const Array& result,
            bool logits, uintptr_t stream, std::optional<float> scale, bool causal,
            std::optional<int64_t> window, std::optional<float> softcap,
            const std::optional<Array>& sinks, const std::optional<Array>& mask, bool check) {
  const cuda::Input queries = to_tensor(tensors.at(0), caches, "cuda: queries");
  const auto out = to_tensor<void>(result, caches, "cuda: the result");
  AttentionOptions options{.scale = scale, .causal = causal, .softcap = softcap};
  if (window) options.window = to_size(*window, "cuda: window");
  if (sinks) options.sinks = to_span<float>(*sinks, caches[0]->device(), "cuda: sinks");
  if (mask) options.mask = to_rows(*mask, caches[0]->device(), "cuda: mask");
  const cuda::Call call{to_stream(stream), check};
  if (tensors.size() == 1) {
    return (logits ? cuda::logits : cuda::attend)(caches, queries, out, options, call);
  }
  cuda::extend(caches, queries, to_tensor(tensors.at(1), caches, "cuda.extend: keys"),
               to_tensor(tensors.at(2), caches, "cuda.extend: values"), out, options, call);
}

void bind_cache(nb::module_& module) {
  using cuda::KVCache;
  nb::class_<KVCache>(module, "KVCache")
      .def(nb::init<const KVCache&>())
      .def("__init__",
           [](KVCache* self, const rotaq::KVCache& host, int device, uintptr_t stream) {
             new (self) KVCache(host, device, to_stream(stream));
           })
      .def("__len__", &KVCache::size)
      .def_prop_ro("start", &KVCache::start)
      .def("to_host", &KVCache::to_host)
      .def("crop", [](KVCache& self, int64_t n) { self.crop(to_size(n, "KVCache.crop: tokens")); })
      .def("forget",
           [](KVCache& self, int64_t n) { self.forget(to_size(n, "KVCache.forget: position")); });
  module.def("total_nbytes", [](const Caches& caches) {
    return KVCache::total_nbytes(std::vector<const KVCache*>(caches.begin(), caches.end()));
  });
  const auto arg = nb::arg();
  const auto optional = nb::arg().none();
  module.def("append", append, arg, arg, arg, optional, arg, arg);
  module.def("attend", attend, arg, arg, arg, arg, arg, optional, arg, optional, optional, optional,
             optional, arg);
}

}  // namespace

void bind_cuda(nb::module_& module) {
  nb::module_ own = module.def_submodule("cuda");
  own.attr("DLPACK_DEVICE") = detail::gpu::dlpack_device_type();
  own.attr("MAX_K") = cuda::kMaxK;
  own.def("device_count", cuda::device_count);
  own.def("release_memory", cuda::release_memory);
  nb::class_<cuda::Quantizer>(own, "Quantizer")
      .def(nb::init<const Quantizer&, int>())
      .def("encode", encode);
  nb::class_<cuda::Index>(own, "Index")
      .def(nb::init<const Index&, int>(), nb::call_guard<nb::gil_scoped_release>())
      .def("__len__", &cuda::Index::size)
      .def_prop_ro("nbytes", &cuda::Index::nbytes)
      .def("search", search);
  bind_cache(own);
}

}  // namespace rotaq::python
