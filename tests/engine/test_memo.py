from traceready.analysis.memo import Memo
from traceready.analysis.values import UNKNOWN, Kind, Value

INT = Value(Kind.INT)


def test_an_answer_that_ran_out_of_depth_is_not_kept_for_a_question_with_room():
    memo = Memo()

    def ask(steps):
        return memo.get(steps, lambda: ask(steps - 1) if steps else INT)

    assert ask(80) == UNKNOWN
    assert ask(20) == INT
