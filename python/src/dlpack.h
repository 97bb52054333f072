// The parts of the DLPack 1.3 ABI that the binding reads.
#ifndef TW_PYTHON_DLPACK_H
#define TW_PYTHON_DLPACK_H

#include <stdint.h>

enum { DL_MAJOR_VERSION = 1, DL_FLAG_READ_ONLY = 1, DL_FLAG_COPIED = 2 };
enum { DL_CPU = 1, DL_CUDA = 2, DL_CUDA_HOST = 3, DL_CUDA_MANAGED = 13 };

typedef struct {
    uint32_t major;
    uint32_t minor;
} DlVersion;

typedef struct {
    void *data;
    int32_t device_type;
    int32_t device_index;
    int32_t rank;
    uint8_t code;
    uint8_t bits;
    uint16_t lanes;
    const int64_t *shape;
    const int64_t *strides; // in elements; NULL means dense
    uint64_t byte_offset;
} DlTensor;

// What a capsule named "dltensor_versioned" holds. One named "dltensor" starts with a DlTensor.
typedef struct {
    DlVersion version;
    void *owner;
    void (*deleter)(void *);
    uint64_t flags;
    DlTensor tensor;
} DlVersionedTensor;

// The table behind an array type's __dlpack_c_exchange_api__.
typedef struct {
    DlVersion version;
    const void *older_table;
    void (*allocate)(void);
    void (*export_owned)(void);
    void (*import_owned)(void);
    int (*borrow)(void *array, DlTensor *view); // may be NULL; sets a Python error on failure
    int (*current_stream)(int32_t device_type, int32_t device_index, void **stream);
} DlExchangeTable;

#endif
