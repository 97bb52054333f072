// The two hashes.
#include "base/hash.h"
#include "base/text.h"
#include "tests/unit/basics.h"

// Of that many letters 'a', on each side of where the padding changes. From Python's hashlib.
static const struct {
    size_t size;
    const char *digest;
} KNOWN[] = {
    {0, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
    {1, "ca978112ca1bbdcafac231b39a23dc4da786eff8147c4e72b9807785afee48bb"},
    {55, "9f4390f8d30c2dd92ec9f095b65e2b9ae9b0a925a5258e241c9f1e910f734318"},
    {56, "b35439a4ac6f0948b6d6f9e3c6af0f5f590ce20f1bde7090ef7970686ec6738a"},
    {63, "7d3e74a05d7db15bce4ad9ec0658ea98e3f06eeecf16b4c6fff2da457ddc2f34"},
    {64, "ffe054fe7ae0cb6dc65c3af9b61d5209f439851db43d0ba5997337df154668eb"},
    {65, "635361c48bb9eab14198e76ea8ab7f1a41685d6ad62aa9146d301d4f17eb0ae0"},
    {119, "31eba51c313a5c08226adf18d4a359cfdfd8d2e816b13f4af952f7ea6584dcfb"},
    {120, "2f3d335432c70b580af0e8e1b3674a7c020d683aa5f73aaaedfdc55af904c21c"},
    {1000000, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
};

static void test_sha256_matches_known_digests(void **state) {
    (void)state;
    static char letters[1000000];
    memset(letters, 'a', sizeof letters);
    for (int i = 0; i < COUNT(KNOWN); i++) {
        Digest digest = hash_sha256(letters, KNOWN[i].size);
        Text hex = {0};
        for (int byte = 0; byte < COUNT(digest.bytes); byte++)
            text_printf(&hex, "%02x", digest.bytes[byte]);
        assert_string_equal(hex.data, KNOWN[i].digest);
        text_free(&hex);
    }
}

static void test_quick_hash_sees_every_bit_the_size_and_the_seed(void **state) {
    (void)state;
    uint8_t bytes[40] = {0};
    for (size_t size = 0; size < sizeof bytes; size++) {
        // Tables use only the low bits.
        uint32_t plain = (uint32_t)hash_bytes(bytes, size, 0);
        assert_int_not_equal(plain, (uint32_t)hash_bytes(bytes, size, 1));
        assert_int_not_equal(plain, (uint32_t)hash_bytes(bytes, size + 1, 0));
        for (size_t bit = 0; bit < 8 * sizeof bytes; bit++) {
            bytes[bit / 8] = (uint8_t)(1 << bit % 8);
            assert_int_equal(plain != (uint32_t)hash_bytes(bytes, size, 0), bit < 8 * size);
            bytes[bit / 8] = 0;
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sha256_matches_known_digests),
        cmocka_unit_test(test_quick_hash_sees_every_bit_the_size_and_the_seed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
