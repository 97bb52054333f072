// Reads plain PyTorch tensors from their C++ objects. Asking PyTorch costs ten times as much.
//
// The bytes that hold a tensor's dtype, device, flags and dispatch keys are never decoded. They
// name its kind, and a kind is trusted only once the public route has agreed about one such tensor.
// So a negated view, a wrapper or an unknown layout never comes this way.
#include "torch_tensor.h"

#include <dlfcn.h>

enum { INLINE_RANK = 5, SLOTS = 256, MOST_KINDS = SLOTS / 2 };

// The start of a c10::StorageImpl.
typedef struct {
    void *header[2];
    char *data;
    uint64_t owner_and_size[4];
    bool other_flags[3];
    bool guards_data[2]; // it is copy-on-write, or stale; which one says so varies by release
} Storage;

// The start of a c10::TensorImpl.
typedef struct {
    void *header[2];
    const Storage *storage;
    const void *autograd;
    const void *extras; // such as symbolic sizes
    const void *version;
    const void *python_slot[]; // one word or two, by release; the Geometry follows
} Impl;

typedef struct {
    uint64_t rank;
    int64_t shape[INLINE_RANK];
    int64_t strides[INLINE_RANK];
    int64_t offset;
    int64_t count;
    uint64_t kind[2];
} Geometry;

typedef struct {
    PyObject header;
    const Impl *impl;
} TensorObject;

typedef struct {
    uint64_t bytes[2];
    int32_t device;
    uint8_t dtype;
    uint8_t element_size; // 0 in a free slot
} Kind;

// The GIL guards all this.
static struct {
    bool (*requires_grad)(const Impl *);
    bool (*grad_enabled)(void);
    int slot_words; // 0 until a kind is known
    int kind_count;
    Kind kinds[SLOTS];
} known;

bool torch_tensor_init(const char *path) {
    void *torch = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    if (!torch)
        return false;
    // Neither throws. The first is c10::TensorImpl::requires_grad() const.
    *(void **)&known.requires_grad = dlsym(torch, "_ZNK3c1010TensorImpl13requires_gradEv");
    *(void **)&known.grad_enabled = dlsym(torch, "aoti_torch_grad_mode_is_enabled");
    dlclose(torch);
    return known.requires_grad && known.grad_enabled;
}

static const Impl *impl_of(PyObject *object) {
    return ((const TensorObject *)object)->impl;
}

static const Geometry *geometry_of(const Impl *impl, int slot_words) {
    return (const Geometry *)&impl->python_slot[slot_words];
}

static bool has_plain_storage(const Impl *impl) {
    const Storage *storage = impl->storage;
    return !impl->extras && storage && !(storage->guards_data[0] | storage->guards_data[1]);
}

// The slot that has this kind, or the free one that would.
static Kind *kind_of(const Geometry *geometry) {
    uint64_t slot = ((geometry->kind[0] ^ geometry->kind[1]) * 0x9e3779b97f4a7c15) >> 56;
    for (;; slot++) {
        Kind *kind = &known.kinds[slot % SLOTS];
        if (!kind->element_size || memcmp(kind->bytes, geometry->kind, sizeof kind->bytes) == 0)
            return kind;
    }
}

static bool agrees(const Impl *impl, const Geometry *geometry, const tw_tensor *tensor, int size) {
    if (geometry->rank != (uint64_t)tensor->rank)
        return false;
    uint64_t count = 1;
    for (int i = 0; i < tensor->rank; i++) {
        if (geometry->shape[i] != tensor->shape[i] || geometry->strides[i] != tensor->strides[i])
            return false;
        count *= (uint64_t)tensor->shape[i];
    }
    return (uint64_t)geometry->count == count && has_plain_storage(impl) && impl->storage->data &&
           impl->storage->data + geometry->offset * size == tensor->data;
}

void torch_tensor_learn(PyObject *object, const tw_tensor *tensor, int element_size) {
    if (!tensor->data || !tensor->strides || tensor->rank > INLINE_RANK ||
        known.kind_count == MOST_KINDS)
        return;
    const Impl *impl = impl_of(object);
    for (int words = 1; words <= 2; words++) {
        const Geometry *geometry = geometry_of(impl, words);
        if ((known.slot_words && words != known.slot_words) ||
            !agrees(impl, geometry, tensor, element_size))
            continue;
        known.slot_words = words;
        Kind *kind = kind_of(geometry);
        known.kind_count += !kind->element_size;
        *kind = (Kind){{geometry->kind[0], geometry->kind[1]},
                       tensor->device,
                       (uint8_t)tensor->dtype,
                       (uint8_t)element_size};
    }
}

bool torch_tensor_read(PyObject *object, tw_tensor *tensor) {
    if (!known.slot_words)
        return false;
    const Impl *impl = impl_of(object);
    const Geometry *geometry = geometry_of(impl, known.slot_words);
    const Kind *kind = kind_of(geometry);
    if (!kind->element_size || geometry->rank > INLINE_RANK || !has_plain_storage(impl) ||
        (impl->autograd && known.requires_grad(impl) && known.grad_enabled()))
        return false;
    char *data = geometry->count > 0 ? impl->storage->data : NULL;
    *tensor = (tw_tensor){
        .data = data ? data + geometry->offset * kind->element_size : NULL,
        .dtype = (tw_dtype)kind->dtype,
        .rank = (int32_t)geometry->rank,
        .shape = geometry->shape,
        .strides = geometry->strides,
        .device = kind->device,
    };
    return true;
}

bool torch_tensor_is_known_to_autograd(PyObject *object) {
    return impl_of(object)->autograd != NULL;
}

void *torch_tensor_address(PyObject *object) {
    return known.slot_words ? impl_of(object)->storage->data : NULL;
}
