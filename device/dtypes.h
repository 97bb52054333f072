// The one list of dtypes. Device code, the library, the command and the Python extension each make
// their own tables from it. It needs no other header, and holds facts and no arithmetic, so the
// command's check of results stays independent of the library.
#ifndef TW_DEVICE_DTYPES_H
#define TW_DEVICE_DTYPES_H

// A float of 16 bits or fewer. Without its sign, a larger code is a larger value.
typedef struct {
    int fraction_bits; // f32 and f64 give only this field, and an integer gives none.
    int bias;          // It is added to the exponent before that is stored.
    unsigned largest;  // The code of the largest finite value.
    unsigned infinity; // It is 0 if there is none. Every other code past `largest` is a NaN.
} FloatFormat;

// A row of the list, after the dtype's name in capitals.
typedef struct {
    const char *name;      // PTX, the GPU's assembly language, spells it this way too.
    const char *long_name; // NumPy, ml_dtypes, PyTorch and CuPy agree on this one.
    int bits;
    int dlpack;      // Its type code in DLPack, through which array libraries share tensors.
    int in_numpy;    // It is 0 if NumPy needs the package ml_dtypes for it.
    int accumulator; // The dtype that its products are summed in, or 0 if it cannot be a factor.
    int result;      // The default dtype of the result, if the factors have this one.
    // The compute capability that a kernel needs to multiply or write it. It is 0 for a dtype that
    // can only be read, and so cannot be an output's or a cast's.
    int oldest_gpu;
    const char *npy;    // What NumPy writes for it in a .npy file, after the byte order.
    const char *c_type; // C has no floats of 8 or 16 bits, so those are held as unsigned bits.
    double least;       // Its finite values run from `least` to `largest`.
    double largest;
    FloatFormat format;
} DtypeInfo;

// The rows are in the order of tw_dtype's values. COMMA and OR part the names in a message.
// clang-format off
#define DTYPE_LIST(X, COMMA, OR)                                                               \
          X(F64,  "f64",  "float64",       64,  2, 1, F64, F64,  80, "f8", "double",           \
            -0x1.fffffffffffffp1023, 0x1.fffffffffffffp1023, {52, 0, 0, 0})                    \
    COMMA X(F32,  "f32",  "float32",       32,  2, 1, F32, F32,  80, "f4", "float",            \
            -0x1.fffffep127, 0x1.fffffep127, {23, 0, 0, 0})                                    \
    COMMA X(F16,  "f16",  "float16",       16,  2, 1, F32, F16,  80, "f2", "unsigned short",   \
            -65504, 65504, {10, 15, 0x7bff, 0x7c00})                                           \
    COMMA X(BF16, "bf16", "bfloat16",      16,  4, 0, F32, BF16, 80, "V2", "unsigned short",   \
            -0x1.fep127, 0x1.fep127, {7, 127, 0x7f7f, 0x7f80})                                 \
    COMMA X(E4M3, "e4m3", "float8_e4m3fn",  8, 10, 0, F32, BF16, 89, "V1", "unsigned char",    \
            -448, 448, {3, 7, 0x7e, 0})                                                        \
    COMMA X(E5M2, "e5m2", "float8_e5m2",    8, 12, 0, F32, BF16, 89, "f1", "unsigned char",    \
            -57344, 57344, {2, 15, 0x7b, 0x7c})                                                \
    COMMA X(S8,   "s8",   "int8",           8,  0, 1, S32, S32,  80, "i1", "signed char",      \
            -128, 127, {0})                                                                    \
    COMMA X(S32,  "s32",  "int32",         32,  0, 1, 0,   0,    80, "i4", "int",              \
            -2147483648.0, 2147483647, {0})                                                    \
    COMMA X(S64,  "s64",  "int64",         64,  0, 1, 0,   0,     0, "i8", "long long",        \
            -0x1p63, 0x1.fffffffffffffp62, {0})                                                \
    COMMA X(U8,   "u8",   "uint8",          8,  1, 1, 0,   0,     0, "u1", "unsigned char",    \
            0, 255, {0})                                                                       \
    COMMA X(BOOL, "bool", "bool",           8,  6, 1, 0,   0,     0, "b1", "unsigned char",    \
            0, 1, {0})                                                                         \
    OR    X(E8M0, "e8m0", "float8_e8m0fnu", 8, 14, 0, 0,   0,     0, "V1", "unsigned char",    \
            0x1p-127, 0x1p127, {0, 127, 0xfe, 0})
// clang-format on
#define EACH_DTYPE(X) DTYPE_LIST(X, , )

#define DTYPE_CODE(NAME, ...) NAME,
enum { NO_DTYPE, EACH_DTYPE(DTYPE_CODE) DTYPE_COUNT };

// EACH_DTYPE(DTYPE_ROW) fills an array of DtypeInfo.
#define DTYPE_ROW(NAME, ...) [NAME] = {__VA_ARGS__},

// All the names in one string, with `word` before the last.
#define DTYPE_NAME(NAME, name, ...) name
#define DTYPE_NAMES(word) DTYPE_LIST(DTYPE_NAME, ", ", " " word " ")

#endif
