"""Tools for the `mock` domain of τ²-bench, a small task tracker. Copy it for another domain.

manyturn eval tau2:domain=mock --tools py:examples/tau2_mock.py:Mock \
    --model MODEL --user MODEL --out mock.db
"""

from typing import Literal


class Mock:
    """The agent holds the methods that are neither the user's nor the task's."""

    replayable = True
    user_tools = ("check_notifications", "dismiss_notification")
    task_tools = (
        "load_databases",
        "add_notification",
        "assert_task_status",
        "assert_notification_status",
    )

    def __init__(self) -> None:
        self.tasks, self.users, self.notifications = {}, {}, {}

    def load_databases(self, db: dict, user_db: dict) -> None:
        self.tasks, self.users = db["tasks"], db["users"]
        self.notifications = user_db.get("notifications", {})

    def state(self) -> dict:
        """What must end as the gold actions leave it.

        Not the notifications: one task asks for a dismissal that its gold actions leave out.
        """
        return {"tasks": self.tasks, "users": self.users}

    def get_users(self) -> list[dict]:
        """List the users, each with the IDs of their tasks."""
        return list(self.users.values())

    def create_task(self, user_id: str, title: str, description: str | None = None) -> dict:
        """Add a pending task for a user. Give a description only if the user gave one."""
        owner = _find(self.users, user_id)
        task_id = f"task_{len(self.tasks) + 1}"
        task = {"task_id": task_id, "title": title, "description": description}
        self.tasks[task_id] = task | {"status": "pending"}
        owner["tasks"].append(task_id)
        return self.tasks[task_id]

    def update_task_status(self, task_id: str, status: Literal["pending", "completed"]) -> dict:
        """Set the status of a task."""
        _find(self.tasks, task_id)["status"] = status
        return self.tasks[task_id]

    def transfer_to_human_agents(self, summary: str) -> str:
        """Hand the conversation to a person, with a summary, if you may not do what is asked."""
        return "A person will take over."

    def check_notifications(self) -> list[dict]:
        """See your notifications."""
        return list(self.notifications.values())

    def dismiss_notification(self, notification_id: str) -> str:
        """Mark one of your notifications as read."""
        _find(self.notifications, notification_id)["status"] = "read"
        return "Dismissed."

    def add_notification(self, notification_id: str, message: str, task_id: str | None = None):
        self.notifications[notification_id] = {
            "notification_id": notification_id,
            "message": message,
            "status": "unread",
            "task_id": task_id,
        }

    # What the agent failed to make is False, not an error: that would leave it without a score.
    def assert_task_status(self, task_id: str, expected_status: str) -> bool:
        return self.tasks.get(task_id, {}).get("status") == expected_status

    def assert_notification_status(self, notification_id: str, expected_status: str) -> bool:
        return self.notifications.get(notification_id, {}).get("status") == expected_status


def _find(table: dict, key: str) -> dict:
    if key not in table:
        raise ValueError(f"{key} does not exist.")
    return table[key]
