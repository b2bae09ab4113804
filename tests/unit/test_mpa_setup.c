// How two iWARP ends come to terms.
#include "support/unit.h"

#include "mgmt/mpa_setup.h"

static struct mpa_frame sent_and_received(const struct mpa_frame *frame)
{
    static uint8_t bytes[MPA_MAX_FRAME];
    size_t length = mpa_frame_encode(frame, bytes);
    struct mpa_frame received;

    for (size_t part = 0; part < length; part++)
        assert_in_range(mpa_frame_decode(&received, frame->is_reply, bytes, part), 1,
                        length - part);
    assert_int_equal(mpa_frame_decode(&received, !frame->is_reply, bytes, length), -1);
    assert_int_equal(mpa_frame_decode(&received, frame->is_reply, bytes, length), 0);
    return received;
}

TEST(both_ends_come_to_the_same_terms)
{
    for (unsigned bits = 0; bits < 1 << 7; bits++) {
        struct mpa_wishes a = {.asks_crc = bits & 1,
                               .asks_markers = bits & 2,
                               .takes_large = bits & 4,
                               .is_basic = bits & 64,
                               .ird = 3,
                               .ord = 9,
                               .most_depth = 128};
        struct mpa_wishes b = {.asks_crc = bits & 8,
                               .asks_markers = bits & 16,
                               .takes_large = bits & 32,
                               .ird = 4,
                               .ord = 5,
                               .most_depth = 128};
        struct mpa_frame request, reply;
        struct mpa_terms of_a, of_b;

        mpa_make_request(&a, &request);
        request = sent_and_received(&request);
        mpa_make_reply(&b, &request, &reply, &of_b);
        reply = sent_and_received(&reply);
        mpa_take_reply(&a, &reply, &of_a);
        assert_true(of_a.has_crc == (a.asks_crc || b.asks_crc) && of_b.has_crc == of_a.has_crc);
        assert_true(of_a.sends_markers == b.asks_markers &&
                    of_b.receives_markers == b.asks_markers);
        assert_true(of_b.sends_markers == a.asks_markers &&
                    of_a.receives_markers == a.asks_markers);
        assert_true(!(of_a.sends_large || of_b.sends_large) || (a.takes_large && b.takes_large));
        assert_true(of_a.ready == (a.is_basic ? 0 : MPA_READY_WRITE) && of_b.ready == of_a.ready);
        assert_true(a.is_basic ||
                    (of_a.ord == 9 && of_b.ird == 9 && of_b.ord == 3 && of_a.ird == 3));
        assert_int_equal(of_a.objection, 0);
    }
}

TEST(the_initiator_objects_to_a_reply_that_it_cannot_meet)
{
    struct mpa_wishes wishes = {.most_depth = 128};
    struct mpa_terms terms;

    mpa_take_reply(&wishes, &(struct mpa_frame){.is_reply = true, .ord = 129}, &terms);
    assert_int_equal(terms.objection, 0x2006);
    mpa_take_reply(&wishes, &(struct mpa_frame){.is_reply = true, .is_peer_to_peer = true}, &terms);
    assert_int_equal(terms.objection, 0x2007);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_ends_come_to_the_same_terms),
        cmocka_unit_test(the_initiator_objects_to_a_reply_that_it_cannot_meet),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
