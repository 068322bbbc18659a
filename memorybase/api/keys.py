from uuid import UUID

from memorybase.access.caller import one
from memorybase.access.keys import KeyRequest, create_key, keys_of, revoke_key
from memorybase.api.endpoint import NO_CONTENT, Endpoint, Operation
from memorybase.api.idempotency import Secretive
from memorybase.api.paging import Page, Paging, page
from memorybase.api.shapes import KeyBody, NewKeyBody, describe_key


class Keys(Endpoint):
    layers = ()

    @Operation("List the keys", "manage", {200: Page[KeyBody]}, query=Paging)
    def get(self, query: Paging) -> Page[KeyBody]:
        return page(self.request, query, keys_of(self.caller), describe_key)

    @Operation("Make a key", "manage", {201: NewKeyBody}, body=KeyRequest)
    def post(self, body: KeyRequest) -> Secretive:
        """`key` is shown only in this answer. No key can make a wider one."""
        key, secret = create_key(self.caller, body)
        return Secretive({**describe_key(key), "key": secret}, 201, secret="key")


class Key(Endpoint):
    layers = ()

    @Operation("Revoke a key", "manage", NO_CONTENT)
    def delete(self, key_id: UUID) -> None:
        revoke_key(one(keys_of(self.caller), "key", id=key_id))
