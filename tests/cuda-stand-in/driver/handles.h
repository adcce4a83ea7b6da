// Objects that callers know by an opaque pointer.
#pragma once

#include <map>
#include <memory>

#include "entry.h"

namespace stand_in {

// A handle is never issued twice, so one that is stale or of another kind is always noticed.
inline uintptr_t next_handle = 0x1000;

template <class Handle, class Object, int INVALID = CUDA_ERROR_INVALID_HANDLE>
class Handles {
  public:
    static Handle add(Object object) {
        Handle handle = Handle(next_handle += 16);
        all()[handle] = std::make_shared<Object>(std::move(object));
        return handle;
    }

    static std::shared_ptr<Object> get(Handle handle) {
        auto found = all().find(handle);
        require(found != all().end(), "a handle is null, destroyed or of another kind", INVALID);
        return found->second;
    }

    static std::shared_ptr<Object> remove(Handle handle) {
        auto object = get(handle);
        all().erase(handle);
        return object;
    }

  private:
    static auto& all() {
        static auto& objects = *new std::map<Handle, std::shared_ptr<Object>>;
        return objects;
    }
};

}  // namespace stand_in
