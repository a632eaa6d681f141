"""The types that a user writes agree with the models that check them."""

from typing import get_type_hints

import pytest

from harness.bridge.host import settings as bridge_settings


@pytest.mark.parametrize("name", ["Endpoint", "Reconnect"])
def test_a_setting_written_as_a_dictionary_has_the_fields_of_its_model(name):
    fields = getattr(bridge_settings, name).model_fields
    written = getattr(bridge_settings, f"{name}Dict")
    assert get_type_hints(written) == {key: field.annotation for key, field in fields.items()}
    assert written.__required_keys__ == {key for key, field in fields.items() if field.is_required()}


def test_the_keywords_are_the_settings_and_take_dictionaries_for_models():
    expected = {key: field.annotation for key, field in bridge_settings.BridgeSettings.model_fields.items()}
    expected["port_endpoint"] |= bridge_settings.EndpointDict
    expected["reconnect"] |= bridge_settings.ReconnectDict
    assert get_type_hints(bridge_settings.BridgeKeywords) == expected
    assert not bridge_settings.BridgeKeywords.__required_keys__
