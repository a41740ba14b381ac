"""Who asks an S3 bucket, and where: from the options, the environment, or a profile in ~/.aws."""

import functools
import os
from collections.abc import Callable, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from aioloader.errors import describe
from aioloader.storage.transport import Failure

Keys = Mapping[str, Any]
"""As obstore takes them: `access_key_id`, `secret_access_key`, `token` and `expires_at`."""

_ALIASES = {
    "endpoint_url": "endpoint",
    "endpoint_url_s3": "endpoint",
    "default_region": "region",
}
_NAME_A_USER = (
    *("access_key_id", "web_identity_token_file"),
    *("container_credentials_relative_uri", "container_credentials_full_uri"),
)
_PROFILE_NAMES_A_USER = (
    *("aws_access_key_id", "role_arn", "credential_process"),
    *("sso_session", "sso_start_url", "login_session"),
)
# botocore renews keys ten minutes before they expire, and obstore asks again five minutes early.
_KEYS_LAST = timedelta(minutes=9)


class Account:
    """The settings of one bucket, under obstore's names. Making it and `keys` block."""

    def __init__(self, given: Mapping[str, str], profile: str | None, provider: Any) -> None:
        found = {k[4:].lower(): v for k, v in os.environ.items() if k.startswith("AWS_") and v}
        self.settings = _unaliased(found) | _unaliased(given)
        self.provider: Callable[[], Any] | None = provider
        self.added: dict[str, str] = {}
        """What obstore would not find by itself."""
        self._profile = profile
        named = given if profile else self.settings  # a profile that is passed outranks variables
        has_user = provider or self.has("skip_signature") or any(map(named.get, _NAME_A_USER))
        if profile or not has_user:
            self._use_profile(for_keys=not has_user)

    def has(self, flag: str) -> bool:
        return self.settings.get(flag, "").lower() in ("1", "true", "on", "yes", "y")

    @property
    def region(self) -> str:
        return self.settings.get("region", "us-east-1")

    def set(self, name: str, value: str) -> None:
        self.settings[name] = self.added[name] = value

    def keys(self) -> Keys:
        if self.provider is None and "access_key_id" in self.settings:
            token = self.settings.get("session_token")
            return {"secret_access_key": "", **self.settings, "token": token}
        return (self.provider or self._keys_from_botocore)()

    @functools.cached_property
    def _session(self) -> Any:
        import botocore.session

        return botocore.session.Session(profile=self._profile)

    def _use_profile(self, for_keys: bool) -> None:
        from botocore.exceptions import BotoCoreError

        try:
            profile = self._session.get_scoped_config()
        except BotoCoreError as error:
            raise Failure(str(error)) from None
        for theirs, ours in (("region", "region"), ("endpoint_url", "endpoint")):
            if profile.get(theirs) and ours not in self.settings:
                self.set(ours, profile[theirs])
        if for_keys and any(map(profile.get, _PROFILE_NAMES_A_USER)):
            self.provider = self._keys_from_botocore
            self.provider()  # obstore would report a failure in its own words

    def _keys_from_botocore(self) -> Keys:
        try:
            credentials = self._session.get_credentials()
            keys = credentials and credentials.get_frozen_credentials()
        except Exception as error:  # a profile may run a program, or ask a service
            raise Failure(f"can't get the keys for AWS: {describe(error)}") from None
        if not keys:
            raise Failure("found no keys for AWS")
        return {
            "access_key_id": keys.access_key,
            "secret_access_key": keys.secret_key,
            "token": keys.token,
            "expires_at": datetime.now(UTC) + _KEYS_LAST,
        }


def _unaliased(settings: Mapping[str, str]) -> dict[str, str]:
    return {_ALIASES[name]: settings[name] for name in _ALIASES if name in settings} | {**settings}
