// Marks the backfill's form while it differs from what was previewed, which hides that preview.
const form = document.querySelector("#backfill form");
const isEdited = (field) => field.value !== field.defaultValue || field.checked !== field.defaultChecked;

form?.addEventListener("input", () => {
  form.classList.toggle("edited", [...form.querySelectorAll("input")].some(isEdited));
});
