"""Why a memory was not recalled: the stage at which it was lost."""
