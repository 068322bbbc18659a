from django.apps import AppConfig


class SessionsConfig(AppConfig):
    name = "memorybase.sessions"
    label = "agent_sessions"

    def ready(self) -> None:
        from memorybase.memories.quotes import memories_deleting
        from memorybase.memories.reembed import AFTER_SWITCH
        from memorybase.sessions.index import reembed_messages
        from memorybase.sessions.transfer import exclude_from_transfers
        from memorybase.sessions.visibility import delete_rows_quoting

        AFTER_SWITCH.append(reembed_messages)
        memories_deleting.connect(delete_rows_quoting)
        memories_deleting.connect(exclude_from_transfers)
