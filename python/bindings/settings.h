#pragma once

#include <nanobind/stl/optional.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cmath>
#include <optional>
#include <vector>

#include "arrays.h"
#include "bindings.h"
#include "rotaq/options.h"

namespace rotaq::python {

using Channels = std::optional<std::vector<uint32_t>>;

// What Quantizer and Index have in common: the codec's settings, and bytes that pickle uses too.
template <class Class>
void bind_settings(nb::class_<Class>& bound) {
  bound.def_prop_ro("dim", &Class::dim)
      .def_prop_ro("bits",
                   [](const Class& self) -> nb::object {
                     const double bits = self.options().bits;
                     return bits == std::floor(bits) ? nb::cast(static_cast<int>(bits))
                                                     : nb::cast(bits);
                   })
      .def_prop_ro("method", [](const Class& self) { return name(self.options().method); })
      .def_prop_ro("rotation", [](const Class& self) { return name(self.options().rotation); })
      .def_prop_ro("seed", [](const Class& self) { return self.options().seed; })
      .def_prop_ro("outliers", [](const Class& self) { return self.options().outliers; })
      .def_prop_ro("nbytes", &Class::nbytes, "All the memory that it holds, in bytes.");

  const auto to_bytes = [](const Class& self) {
    return to_python(released([&] { return self.to_bytes(); }));
  };
  static constexpr auto kFromBytes = [](nb::handle data) {
    const ByteView view(data);
    return released([&] { return Class::from_bytes(view.bytes()); });
  };
  bound.def("to_bytes", to_bytes, "Versioned, checksummed bytes for from_bytes.")
      .def_static("from_bytes", kFromBytes, nb::arg("data"),
                  "Restore what to_bytes gave. Raises FormatError if it is damaged.")
      .def("__getstate__", to_bytes)
      .def("__setstate__",
           [](Class& self, nb::handle data) { new (&self) Class(kFromBytes(data)); });
}

}  // namespace rotaq::python
