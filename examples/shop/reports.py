import csv
import sqlite3
from pathlib import Path


def month_end(database: str, folder: str) -> dict[str, str | int]:
    """What this returns is stored as the run's result."""
    db = sqlite3.connect(database)
    [month] = db.execute("SELECT max(closed_in) FROM orders").fetchone()
    sales = "SELECT product, sum(cents) FROM orders WHERE closed_in = ? GROUP BY product"
    rows = db.execute(sales, [month]).fetchall()
    Path(folder).mkdir(exist_ok=True)
    with open(path := f"{folder}/{month}.csv", "w", newline="") as file:
        csv.writer(file).writerows([("product", "cents"), *rows])
    return {"file": path, "cents": sum(cents for _, cents in rows)}
