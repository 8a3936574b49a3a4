#include "rotaq/kv_cache.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>

#include "arrays.h"
#include "base/check.h"
#include "bindings.h"
#include "simd/floats.h"

// Every call takes the cache's lock, so every call releases the GIL first.

namespace rotaq::python {
namespace {

using namespace nb::literals;  // NOLINT(google-build-using-namespace)
using detail::require;

// An array of shape (heads, tokens, size).
struct HeadArray {
  HeadArray(nb::handle object, std::string_view what) : numbers(object, what) {
    const AnyArray& array = numbers.array;
    require(array.ndim() == 3, what, " must have the axes (heads, tokens, size), got ",
            array.ndim(), " axes");
    const auto size = static_cast<ptrdiff_t>(size_of(numbers.type));
    view = {{array.data(), numbers.type, array.shape(1), array.shape(2), array.stride(1) * size},
            array.shape(0),
            array.stride(0) * size};
  }

  Numbers numbers;
  Heads view;
};

// AttentionOptions, with the arrays that it views.
struct Attending {
  Attending(std::optional<float> scale, bool causal, std::optional<int64_t> window,
            std::optional<float> softcap, nb::handle sinks, nb::handle mask)
      : options{.scale = scale, .causal = causal, .softcap = softcap} {
    if (window) options.window = to_size(*window, "KVCache: window");
    if (!sinks.is_none()) view_sinks(Vectors(sinks, "KVCache: sinks"));
    if (!mask.is_none()) view_mask(mask);
  }

  void view_sinks(const Vectors& sinks) {
    require(sinks.single && sinks.rows.dim > 0, "KVCache: sinks must have shape (query_heads,)");
    sink_logits.resize(sinks.rows.dim);
    detail::to_floats(sinks.rows.data, sinks.rows.type, sinks.rows.dim, sink_logits.data());
    options.sinks = sink_logits;
  }

  void view_mask(nb::handle mask) {
    nb::object array = numpy().attr("asarray")(mask);
    if (!array.attr("dtype").equal(numpy().attr("bool_"))) {
      throw nb::type_error("KVCache: mask must hold booleans, true where a token is seen");
    }
    options.mask = mask_bytes.emplace(array.attr("view")("B"), "KVCache: mask").rows;
    if (mask_bytes->rows.type == Scalar::uint8) return;
    array = numpy().attr("ascontiguousarray")(array, "B");
    options.mask = mask_bytes.emplace(array, "KVCache: mask").rows;
  }

  AttentionOptions options;
  std::vector<float> sink_logits;
  std::optional<Vectors> mask_bytes;
};

void construct(KVCache* self, int64_t kv_heads, int64_t head_dim, double key_bits,
               double value_bits, std::string_view method, std::string_view rotation, uint64_t seed,
               bool center, bool balance, int64_t exact_first, int64_t exact_recent,
               std::optional<int64_t> value_dim) {
  const KVOptions options{key_bits,
                          value_bits,
                          parse_method(method),
                          parse_rotation(rotation),
                          seed,
                          center,
                          balance,
                          to_size(exact_first, "KVCache: exact_first"),
                          to_size(exact_recent, "KVCache: exact_recent"),
                          to_size(value_dim.value_or(head_dim), "KVCache: a head's size")};
  new (self) KVCache(to_size(kv_heads, "KVCache: kv_heads"), to_size(head_dim, "KVCache: head_dim"),
                     options);
}

void append(KVCache& self, nb::handle keys, nb::handle values, nb::handle queries) {
  const HeadArray k(keys, "KVCache.append: keys");
  const HeadArray v(values, "KVCache.append: values");
  std::optional<HeadArray> q;
  if (!queries.is_none()) q.emplace(queries, "KVCache.append: queries");
  released([&] { self.append(k.view, v.view, q ? std::optional(q->view) : std::nullopt); });
}

Output<float> output_for(const KVCache& self, const Heads& queries) {
  return Output<float>(
      {queries.heads, queries.tokens(), released([&] { return self.value_dim(); })});
}

nb::object attend(const KVCache& self, nb::handle queries, std::optional<float> scale, bool causal,
                  std::optional<int64_t> window, std::optional<float> softcap, nb::handle sinks,
                  nb::handle mask) {
  const HeadArray q(queries, "KVCache.attend: queries");
  const Attending attending(scale, causal, window, softcap, sinks, mask);
  const Output<float> out = output_for(self, q.view);
  released([&] { self.attend(q.view, out.values, attending.options); });
  return out.array;
}

nb::object extend(KVCache& self, nb::handle queries, nb::handle keys, nb::handle values,
                  std::optional<float> scale, bool causal, std::optional<int64_t> window,
                  std::optional<float> softcap, nb::handle sinks, nb::handle mask) {
  const HeadArray q(queries, "KVCache.extend: queries");
  const HeadArray k(keys, "KVCache.extend: keys");
  const HeadArray v(values, "KVCache.extend: values");
  const Attending attending(scale, causal, window, softcap, sinks, mask);
  const Output<float> out = output_for(self, q.view);
  released([&] { self.extend(q.view, k.view, v.view, out.values, attending.options); });
  return out.array;
}

KVCache* copy(const KVCache& self) {
  return released([&] { return new KVCache(self); });
}

size_t total_nbytes(const nb::iterable& caches) {
  const nb::tuple held(caches);  // Another thread may change a list.
  std::vector<const KVCache*> pointers;
  for (const nb::handle cache : held) {
    if (!nb::isinstance<KVCache>(cache)) throw nb::type_error("KVCache.total_nbytes takes caches");
    pointers.push_back(nb::cast<const KVCache*>(cache));
  }
  return released([&] { return KVCache::total_nbytes(pointers); });
}

nb::tuple decode(const KVCache& self) {
  const KVCache cache = released([&] { return self; });
  const Shape leading{cache.kv_heads(), cache.size() - cache.start()};
  const Output<float> keys(leading + Shape{cache.head_dim()});
  const Output<float> values(leading + Shape{cache.value_dim()});
  released([&] { cache.decode(keys.values, values.values); });
  return nb::make_tuple(keys.array, values.array);
}

nb::bytes to_bytes(const KVCache& self) {
  return to_python(released([&] { return self.to_bytes(); }));
}

KVCache from_bytes(nb::handle data) {
  const ByteView view(data);
  return released([&] { return KVCache::from_bytes(view.bytes()); });
}

void bind_properties(nb::class_<KVCache>& bound) {
  const auto size = [](size_t (KVCache::*getter)() const) {
    return [getter](const KVCache& self) { return released([&] { return (self.*getter)(); }); };
  };
  const auto option = [&](const char* label, auto field) {
    bound.def_prop_ro(label, [field](const KVCache& self) {
      const auto value = released([&] { return self.options(); }).*field;
      if constexpr (std::is_enum_v<decltype(value)>) {
        return name(value);
      } else {
        return value;
      }
    });
  };
  bound.def("__len__", size(&KVCache::size))
      .def_prop_ro("kv_heads", size(&KVCache::kv_heads))
      .def_prop_ro("head_dim", size(&KVCache::head_dim))
      .def_prop_ro("value_dim", size(&KVCache::value_dim))
      .def_prop_ro("start", size(&KVCache::start), "The first position that is not forgotten.")
      .def_prop_ro("nbytes", size(&KVCache::nbytes),
                   "All the memory that it holds, including what it shares with copies.");
  option("key_bits", &KVOptions::key_bits);
  option("value_bits", &KVOptions::value_bits);
  option("method", &KVOptions::method);
  option("rotation", &KVOptions::rotation);
  option("seed", &KVOptions::seed);
  option("center", &KVOptions::center);
  option("balance", &KVOptions::balance);
  option("exact_first", &KVOptions::exact_first);
  option("exact_recent", &KVOptions::exact_recent);
}

}  // namespace

void bind_kv_cache(nb::module_& module) {
  nb::class_<KVCache> bound(
      module, "KVCache",
      "The keys and values of one layer of one sequence, compressed, with "
      "attention on the codes.\n\nArrays have the axes (heads, tokens, size).");
  const KVOptions defaults;
  const auto def_attending = [&](const char* label, auto function, const char* doc,
                                 auto... arrays) {
    bound.def(label, function, arrays..., nb::kw_only(), "scale"_a = nb::none(), "causal"_a = true,
              "window"_a = nb::none(), "softcap"_a = nb::none(), "sinks"_a = nb::none(),
              "mask"_a = nb::none(), doc);
  };
  def_attending("attend", attend,
                "Attention for the last tokens: float32 of shape (query_heads, tokens, value_dim).",
                "queries"_a);
  def_attending("extend", extend,
                "append and attend in one, where the new tokens are still exact when attended to.",
                "queries"_a, "keys"_a, "values"_a);
  bound
      .def("__init__", construct, "kv_heads"_a, "head_dim"_a, "key_bits"_a = defaults.key_bits,
           "value_bits"_a = defaults.value_bits, nb::kw_only(), "method"_a = name(defaults.method),
           "rotation"_a = name(defaults.rotation), "seed"_a = defaults.seed,
           "center"_a = defaults.center, "balance"_a = defaults.balance,
           "exact_first"_a = defaults.exact_first, "exact_recent"_a = defaults.exact_recent,
           "value_dim"_a = nb::none())
      .def("append", append, "keys"_a, "values"_a, "queries"_a = nb::none(),
           "Add tokens. Their queries, if given, tell the balance which channels matter.")
      .def(
          "crop",
          [](KVCache& self, int64_t tokens) {
            released([&] { self.crop(to_size(tokens, "KVCache.crop: tokens")); });
          },
          "tokens"_a, "Keep the first tokens.")
      .def(
          "forget",
          [](KVCache& self, int64_t position) {
            released([&] { self.forget(to_size(position, "KVCache.forget: position")); });
          },
          "position"_a, "Free the pages before this position, which a window has left behind.")
      .def(
          "reset", [](KVCache& self) { released([&] { self.reset(); }); }, "Drop all tokens.")
      .def_static("total_nbytes", total_nbytes, "caches"_a,
                  "The memory that these hold together, where what they share counts once.")
      .def("decode", decode, "float32 estimates of the keys and the values, from start on.")
      .def("copy", copy, "An independent cache that shares this one's pages.")
      .def("__copy__", copy)
      .def("__deepcopy__", [](const KVCache& self, nb::handle /*memo*/) { return copy(self); })
      .def("to_bytes", to_bytes, "Versioned, checksummed bytes for from_bytes.")
      .def_static("from_bytes", from_bytes, "data"_a,
                  "Restore what to_bytes gave. Raises FormatError if it is damaged.")
      .def("__getstate__", to_bytes)
      .def("__setstate__",
           [](KVCache& self, nb::handle data) { new (&self) KVCache(from_bytes(data)); })
      .def(
          "save",
          [](const KVCache& self, const std::filesystem::path& path) {
            released([&] { self.save(path); });
          },
          "path"_a, "Replace the file atomically.")
      .def_static(
          "load",
          [](const std::filesystem::path& path) {
            return released([&] { return KVCache::load(path); });
          },
          "path"_a, "Restore what save wrote. Raises FormatError if it is damaged.")
      .def("__repr__", [](nb::handle self) {
        return nb::str(
                   "<KVCache of {1} tokens, {0.kv_heads} heads of {0.head_dim}, "
                   "{0.key_bits:g} and {0.value_bits:g} bits>")
            .format(self, nb::len(self));
      });
  bind_properties(bound);
}

}  // namespace rotaq::python
