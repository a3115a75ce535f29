from django.contrib.auth.views import LogoutView
from django.urls import path

from webapp.accounts import views

app_name = "accounts"
urlpatterns = [
    path("login", views.SignInView.as_view(), name="login"),
    path("login/link", views.sign_in_by_link, name="link"),
    path("logout", LogoutView.as_view(), name="logout"),
    path("account", views.show_account, name="account"),
    path("account/password", views.change_password, name="password"),
    path("account/tokens", views.create_token, name="create_token"),
    path("account/tokens/<int:token_id>/revoke", views.revoke_token, name="revoke_token"),
    path("account/members", views.add_member, name="add_member"),
    path("account/members/<int:user_id>/active", views.set_member_active, name="member_active"),
]
