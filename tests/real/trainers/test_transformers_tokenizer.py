"""The tests that every Hugging Face tokenizer must pass, run with a `transformers` one."""

import pytest
import transformers

from tests.text import test_other_libraries as shared

cache, small = shared.cache, shared.small
test_the_ids_are_those_of_the_text_alone = shared.test_the_ids_are_those_of_the_text_alone
test_every_recipe_takes_them = shared.test_every_recipe_takes_them
test_the_cache_follows_the_content = shared.test_the_cache_follows_the_content


@pytest.fixture
def make():
    return lambda: transformers.PreTrainedTokenizerFast(
        tokenizer_object=shared.padded_and_truncated(), unk_token="[UNK]", eos_token="</s>"
    )
